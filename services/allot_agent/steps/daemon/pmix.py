"""Runs the server half of the host's PMIx library, by which Open MPI's ranks exchange their addresses.

The library has no binding on PyPI, so this declares the few structures of its standard ABI that it needs.
"""

import ctypes
import os
import shutil
import tempfile
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, byref, c_char, c_char_p, c_int, c_size_t, c_uint16, c_uint32, c_void_p
from typing import Any

from allot_protocol.wire import steps as wire

FENCES = "pmix"
"""The start of the names of its fences."""
_LIBRARY = "libpmix.so.2"
_BOOL, _STRING, _UINT16, _UINT32, _INFO, _ARRAY, _RANK = 1, 3, 13, 14, 24, 39, 40
_SUCCEEDED_AT_ONCE = -157
_ALL_RANKS = 2**32 - 2
_CALLBACKS = 64
"""That is more than any version's table of callbacks has. Those that are left null are not offered."""


class _Process(ctypes.Structure):
    _fields_ = (("namespace", c_char * 256), ("rank", c_uint32))


class _Array(ctypes.Structure):
    _fields_ = (("type", c_uint16), ("size", c_size_t), ("items", c_void_p))


class _Data(ctypes.Union):
    _fields_ = (
        *(("text", c_char_p), ("short", c_uint16), ("number", c_uint32), ("array", POINTER(_Array))),
        ("largest", c_void_p * 3),
    )


class _Value(ctypes.Structure):
    _fields_ = (("type", c_uint16), ("data", _Data))


class _Info(ctypes.Structure):
    _fields_ = (("key", c_char * 512), ("flags", c_uint32), ("value", _Value))


_OnClient = CFUNCTYPE(c_int, POINTER(_Process), c_void_p, c_void_p, c_void_p)
_OnAbort = CFUNCTYPE(c_int, POINTER(_Process), c_void_p, c_int, c_char_p, c_void_p, c_size_t, c_void_p, c_void_p)
_OnFence = CFUNCTYPE(c_int, POINTER(_Process), c_size_t, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_void_p)
_Release = CFUNCTYPE(None, c_void_p)
_EndFence = CFUNCTYPE(None, c_int, c_char_p, c_size_t, c_void_p, _Release, c_void_p)
_Item = tuple[str, int, Any]


class PmixServer:
    """Tells the library of a step's ranks, and carries its fences between the nodes. Raises `OSError` if it is missing.

    The library calls back from a thread of its own.
    """

    def __init__(self, launch: wire.Launch, share: wire.Share, send: Callable[[wire.Message], None]) -> None:
        # The library trusts whoever names a namespace and its user, so the name is a secret.
        self._shares, self._share, self._send, self._namespace = launch.shares, share, send, launch.secret.encode()
        self._kept: list[object] = []
        """What the library points to."""
        self._fences: dict[str, list[tuple[int, int]]] = {}
        self._lent: dict[int, bytes] = {}
        self._release = _Release(lambda key: self._lent.pop(key, None))
        self.joined: set[int] = set()
        # It would load every plugin of hwloc's to look for devices, and share its store through files.
        os.environ.update(HWLOC_PLUGINS_PATH=os.devnull, HWLOC_COMPONENTS="no_os,stop", PMIX_MCA_gds="hash")
        try:
            self._library = ctypes.CDLL(_LIBRARY)
        except OSError:
            raise OSError(f"{_LIBRARY} is not installed there. Install it, or use --mpi=pmi2 with MPICH") from None
        self._folder = tempfile.mkdtemp(prefix="allot-pmix-")
        try:
            self._start()
            self._register()
        except OSError:
            self.close()
            raise

    def variables_of(self, rank: int) -> dict[str, str]:
        process, found = _Process(self._namespace, rank), POINTER(c_char_p)()
        self._call("server_register_client", byref(process), os.geteuid(), os.getegid(), None, None, None)
        self._call("server_setup_fork", byref(process), byref(found))
        entries: list[str] = []
        while entry := found[len(entries)]:
            entries.append(os.fsdecode(entry))
        return dict(entry.partition("=")[::2] for entry in entries)

    def handle_fence(self, fence: wire.Fence) -> None:
        end, context = self._fences[fence.name].pop(0)
        self._lent[context] = fence.data
        _EndFence(end)(0, fence.data, len(fence.data), context, self._release, context)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self) -> None:
        callbacks = (_OnClient(self._on_connected), _OnClient(self._on_finalized), _OnAbort(self._on_abort))
        offered = (*callbacks, _OnFence(self._on_fence))
        table = (c_void_p * _CALLBACKS)(*(ctypes.cast(each, c_void_p) for each in offered))
        self._kept += (offered, table)
        settings: list[_Item] = [(key, _STRING, self._folder) for key in ("pmix.srvr.tmpdir", "pmix.sys.tmpdir")]
        settings += [("pmix.hname", _STRING, self._share.name), ("pmix.fqdn", _BOOL, 1)]
        self._call("server_init", table, self._infos(settings), c_size_t(len(settings)))

    def _register(self) -> None:
        size, own = sum(len(each.ranks) for each in self._shares), self._share.ranks
        items: list[_Item] = [
            *((f"pmix.{name}.size", _UINT32, size) for name in ("univ", "job", "max")),
            *((f"pmix.{name}.size", _UINT32, len(own)) for name in ("local", "node")),
            *((key, _STRING, self._folder) for key in ("pmix.tmpdir", "pmix.nsdir")),
            ("pmix.jobid", _STRING, self._namespace.decode()),
            ("pmix.job.napps", _UINT32, 1),
            ("pmix.nmap", _STRING, "raw:" + ",".join(each.name for each in self._shares)),
            ("pmix.pmap", _STRING, "raw:" + ";".join(",".join(map(str, each.ranks)) for each in self._shares)),
            ("pmix.lpeers", _STRING, ",".join(map(str, own))),
            ("pmix.lldr", _RANK, own[0]),
        ]
        # The library works out the other nodes' ranks from the two maps.
        where: list[_Item] = [("pmix.nodeid", _UINT32, self._shares.index(self._share)), ("pmix.appnum", _UINT32, 0)]
        for place, rank in enumerate(own):
            ranks: list[_Item] = [(key, _RANK, rank) for key in ("pmix.rank", "pmix.grank", "pmix.apprank")]
            ranks += [(key, _UINT16, place) for key in ("pmix.lrank", "pmix.nrank")]
            items.append(("pmix.pdata", _ARRAY, [*ranks, *where, ("pmix.hname", _STRING, self._share.name)]))
        infos = self._infos(items)
        self._call("server_register_nspace", self._namespace, len(own), infos, c_size_t(len(items)), None, None)

    def _infos(self, items: list[_Item]) -> "ctypes.Array[_Info]":
        infos = (_Info * len(items))()
        for info, (key, kind, value) in zip(infos, items, strict=True):
            info.key, info.value.type = key.encode(), kind
            if kind == _ARRAY:
                info.value.data.array = ctypes.pointer(_Array(_INFO, len(value), ctypes.addressof(self._infos(value))))
            elif kind == _STRING:
                info.value.data.text = os.fsencode(value)
            else:
                setattr(info.value.data, "short" if kind == _UINT16 else "number", value)
        self._kept.append(infos)
        return infos

    def _call(self, name: str, *arguments: object) -> None:
        if (status := self._library[f"PMIx_{name}"](*arguments)) not in (0, _SUCCEEDED_AT_ONCE):
            raise OSError(f"PMIx_{name} has failed with {status}")

    def _on_connected(self, process: Any, *_: object) -> int:
        self.joined.add(process[0].rank)
        return _SUCCEEDED_AT_ONCE

    def _on_finalized(self, process: Any, *_: object) -> int:
        self.joined.discard(process[0].rank)
        return _SUCCEEDED_AT_ONCE

    def _on_abort(self, process: Any, _object: object, exit_code: int, *_: object) -> int:
        self._send(wire.Abort(exit_code % 256, f"task {process[0].rank} has called MPI_Abort"))
        return 0

    def _on_fence(
        self, processes: Any, count: int, _infos: int, _count: int, data: int | None, size: int, end: int, context: int
    ) -> int:
        ranks = {processes[place].rank for place in range(count)}
        nodes = [each.node for each in self._shares if _ALL_RANKS in ranks or not ranks.isdisjoint(each.ranks)]
        self._fences.setdefault(name := f"{FENCES} {sorted(ranks)}", []).append((end, context))
        self._send(wire.Fence(name, nodes, ctypes.string_at(data, size) if data else b""))
        return 0
