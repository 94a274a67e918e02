from .errors import UserError as UserError
from .guidance.stream import GuidanceStream as GuidanceStream
from .motion.planner import plan_move as plan_move
from .recognition.library import Library as Library
from .recognition.recognizer import Recognizer as Recognizer
