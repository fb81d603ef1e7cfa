"""`arm.json`: how a report names the runs of one arm of a sweep. It is in the parent of their directories."""

from pydantic import BaseModel

ARM_RECORD_FILE = "arm.json"


class ArmRecord(BaseModel):
    """Store an arm's legend entry, and its position among the arms of its sweep."""

    title: str
    position: int
