from tossup._core.family cimport Family
from tossup._core.integrating.integrator cimport Sweep
from tossup._core.integrating.question cimport Goal, Question, Questions


cdef void ask(Questions* questions, const Question* question) noexcept nogil
cdef void answer(Questions* questions) noexcept nogil


cdef inline void open_questions(
    Questions* questions, Goal goal, Family family, Py_ssize_t stride, Sweep* sweep
) noexcept nogil:
    """With none waiting. The caller sets any steps and options that its questions use."""
    questions.goal, questions.family, questions.stride, questions.sweep = goal, family, stride, sweep
    questions.count, questions.lanes, questions.failed, questions.points = 0, 0, -1, 1
    questions.parameter_step = questions.out_step = questions.field_step = 0
    questions.with_chances = questions.with_losses = questions.minimize = False
