"""Says what each of the NVIDIA driver's error numbers (Xids) calls for. It follows NVIDIA's Xid catalogue."""

from enum import StrEnum


class XidAction(StrEnum):
    """What Allot does when the driver reports an Xid."""

    IGNORE = "ignore"
    APPLICATION = "application"
    """The GPU is sound, and a job that fails with it has failed by itself."""
    REQUEUE = "requeue"
    """The GPU is sound again, but a job that fails with it is not to blame."""
    RESET_IF_FATAL = "reset_if_fatal"
    """The GPU needs a reset only if the driver's message calls the error fatal."""
    RESET = "reset"
    REBOOT = "reboot"
    PERSON = "person"


_OF_COPY_ENGINES = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_OF_VIDEO_ENGINES = (60, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139)
_OF_PROGRAMS = (8, 11, 13, 25, 31, 32, 43, 45, 69, 80)
_HARMLESS = (14, 37, 38, 44, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161)
_ABOUT_ANOTHER = (154, 171, 172)
"""These only add to another report.

154 says that the GPU asks for a different recovery, which is read from the GPU itself.
"""

XIDS: dict[int, XidAction] = {
    **dict.fromkeys((*_HARMLESS, *_ABOUT_ANOTHER), XidAction.IGNORE),
    **dict.fromkeys((*_OF_PROGRAMS, *_OF_COPY_ENGINES, *_OF_VIDEO_ENGINES), XidAction.APPLICATION),
    94: XidAction.REQUEUE,
    **dict.fromkeys(range(144, 151), XidAction.RESET_IF_FATAL),
    **dict.fromkeys((46, 48, 62, 64, 74, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158), XidAction.RESET),
    **dict.fromkeys((79, 151), XidAction.REBOOT),
    54: XidAction.PERSON,
}
"""The action for each known Xid. Any other Xid is reported, and drains nothing."""
