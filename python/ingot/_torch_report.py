"""What became of one graph's operators."""

import dataclasses
import logging
import re
from typing import Any

logger = logging.getLogger("ingot")


@dataclasses.dataclass
class Record:
    source: str
    in_ingot: int = 0
    parts: int = 0
    builds: int = 0
    in_pytorch: list[dict[str, str]] = dataclasses.field(default_factory=list)
    remarks: list[str] = dataclasses.field(default_factory=list)

    def leave(self, node: Any, reason: str) -> None:
        self.in_pytorch.append({"operator": str(node.target), "source": source_of(node), "reason": reason})

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)
            logger.warning(f"{self.source}: {text}")

    def log(self) -> None:
        reasons = dict.fromkeys(f"\n  {entry['operator']}: {entry['reason']}" for entry in self.in_pytorch)
        if reasons:
            total = self.in_ingot + len(self.in_pytorch)
            logger.warning(
                f"{self.source}: PyTorch runs {len(self.in_pytorch)} of {total} operators:{''.join(reasons)}"
            )

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def source_of(node: Any, frame: int = -1) -> str:
    """The file and line of one frame of the Python code that made the node."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    return ":".join(frames[frame]) if frames else ""
