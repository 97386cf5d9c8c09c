"""A background job queue that keeps jobs through crashes, deploys and CPU-heavy handlers."""

from stoker.client.app import Stoker
from stoker.client.context import JobContext, current_job
from stoker.client.handle import FlowInfo, Handle
from stoker.client.task import Task
from stoker.model.alerts import Alert
from stoker.model.details import Progress
from stoker.model.errors import (
    EnqueueUnknown,
    Fail,
    InvalidArguments,
    InvalidInput,
    JobCancelled,
    JobFailed,
    KeyConflict,
    MissingExtra,
    NotFound,
    QueueFull,
    StokerError,
    Stopped,
    StoreError,
    StoreUnavailable,
    TooLarge,
)
from stoker.model.info import Attempt, JobInfo, ScheduleInfo, WorkerInfo
from stoker.model.options import Limit, Retry, RetryAfter, Snooze
from stoker.model.specs import FlowSpec, JobSpec, chain, group

__all__ = [
    "Alert",
    "Attempt",
    "EnqueueUnknown",
    "Fail",
    "FlowInfo",
    "FlowSpec",
    "Handle",
    "InvalidArguments",
    "InvalidInput",
    "JobCancelled",
    "JobContext",
    "JobFailed",
    "JobInfo",
    "JobSpec",
    "KeyConflict",
    "Limit",
    "MissingExtra",
    "NotFound",
    "Progress",
    "QueueFull",
    "Retry",
    "RetryAfter",
    "ScheduleInfo",
    "Snooze",
    "Stoker",
    "StokerError",
    "Stopped",
    "StoreError",
    "StoreUnavailable",
    "Task",
    "TooLarge",
    "WorkerInfo",
    "chain",
    "current_job",
    "group",
]
