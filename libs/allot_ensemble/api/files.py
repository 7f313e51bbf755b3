"""Exports what it takes to read a file of tasks, run it, and keep the results in a journal."""

from allot_ensemble.file_run import PROGRESS, FileRun
from allot_ensemble.journal import RESULTS, Journal
from allot_ensemble.rows import Row
from allot_ensemble.task_files import TaskFile

__all__ = ["PROGRESS", "RESULTS", "FileRun", "Journal", "Row", "TaskFile"]
