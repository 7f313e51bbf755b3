"""What is learnt from the site's own history."""

from allot_protocol.fields import Input


class LearningSettings(Input):
    enabled: bool = False
