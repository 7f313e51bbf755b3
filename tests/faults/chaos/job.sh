# Runs for $1 tenths of a second, prints a count, and keeps its own record. Times are the host's uptime.
exec 3>>"$RECORDS/$ALLOT_JOB_ID-$ALLOT_ATTEMPT-$ALLOT_REPLICA" 4<> <(:)
note() { read -r now _ </proc/uptime; echo "$1 $now" >&3; }
read -r -a status </proc/$$/stat
echo "born $((status[21] / 100)).$(printf %02d $((status[21] % 100))) $ALLOT_CHECKPOINT_DIR $CUDA_VISIBLE_DEVICES" >&3
trap 'note signalled; exit 0' TERM
for ((count = 1; count <= $1; count++)); do
    note alive
    echo "$ALLOT_ATTEMPT $count"
    read -r -t 0.1 -u 4
done
note done
