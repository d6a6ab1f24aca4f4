"""A bandit's arms by name. An arm index never changes, so bandits with the same arms can share one."""

import operator

import numpy as np

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from cython cimport final
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from tossup._core.sampling.sampler cimport mix
from tossup._core.serving.packing cimport Header


cdef uint64_t stable_hash(text, uint64_t salt) except? 0:
    """The same in every process and release. An integer counts as its digits."""
    cdef const unsigned char* data
    cdef Py_ssize_t size, i
    cdef uint64_t word = 0
    if isinstance(text, bytes):
        data, size = <bytes>text, len(<bytes>text)
    else:
        if not isinstance(text, str):
            try:
                text = str(operator.index(text))
            except TypeError:
                raise TypeError(f"a key must be a string, bytes or an integer, not {text!r}") from None
        data = <const unsigned char*>PyUnicode_AsUTF8AndSize(text, &size)
    salt = mix(salt + 0x9E3779B97F4A7C15ULL)
    for i in range(size):
        word = word << 8 | data[i]
        if i % 8 == 7:
            salt, word = mix(salt ^ word), 0
    return mix(mix(salt ^ word) + <uint64_t>size)


def salt_of(text):
    return stable_hash(text, 0)


@final
cdef class ArmIndex:
    """The first `live` names can be chosen, and the rest are retired.

    For each, `priors` has a pair or NaNs, and `cleared` has the stamp of its last deletion or 0.
    """

    def __init__(
        self, tuple names not None, Py_ssize_t live, const double[:, ::1] priors not None,
        const int64_t[::1] cleared not None, deleted,
    ):
        cdef Py_ssize_t place
        if self.names is not None:  # a bandit's arrays are sized by it
            raise ValueError("the arm_index is set up already")
        if not (0 <= live <= len(names) == priors.shape[0] == cleared.shape[0] and priors.shape[1] == 2):
            raise ValueError("the arrays' shapes do not agree")
        self.names, self.live, self.priors, self.has_priors = names, live, priors, not np.isnan(priors).all()
        self.places = dict.fromkeys(deleted, -1) | {name: place for place, name in enumerate(names)}
        hashes = [stable_hash(name, isinstance(name, str)) for name in names]
        self.hashes, self.cleared = np.array(hashes, np.uint64), cleared
        self.rows = {hashes[place]: place + 1 for place in range(len(names))}

    def copy(self):
        """Another object, which shares all that this one holds."""
        cdef ArmIndex other = ArmIndex.__new__(ArmIndex)
        other.names, other.live, other.places, other.hashes = self.names, self.live, self.places, self.hashes
        other.priors, other.has_priors = self.priors, self.has_priors
        other.cleared, other.rows = self.cleared, self.rows
        return other

    cdef Py_ssize_t row_of(self, uint64_t arm, int64_t stamp, Py_ssize_t guess) except -2:
        """Where a packed row belongs, or -1 if its arm is unknown or has been deleted since."""
        cdef Py_ssize_t row = guess
        if arm == 0:
            return 0
        if not (1 <= row <= len(self.names) and self.hashes[row - 1] == arm):
            row = self.rows.get(arm, -1)
        return row if row > 0 and stamp > self.cleared[row - 1] else -1

    cdef Py_ssize_t row_from(self, ArmIndex other, Py_ssize_t row, bint ignores_deletions) except -2:
        """The same for a row of another arm index's table."""
        if other is self:
            return row
        cdef Header header = other.header_of(row, 0x7FFFFFFFFFFFFFFF if ignores_deletions else 0, 0)
        return self.row_of(header.arm, header.stamp, row)

    cdef Header header_of(self, Py_ssize_t row, int64_t stamp, Py_ssize_t values) noexcept:
        if row == 0:
            return Header(0, 0, values)
        return Header(self.hashes[row - 1], max(stamp, self.cleared[row - 1] + 1), values)

    cdef Py_ssize_t place_of(self, arm) except -2:
        """Or -1, if it is unknown or deleted."""
        try:
            return self.places.get(arm, -1)
        except TypeError:
            raise TypeError(f"an arm is one name, not {arm!r:.80}; give each arm a call of its own") from None

    def require(self, arm):
        if self.place_of(arm) < 0:
            fate = ", which has been deleted" if arm in self.places else ""
            raise ValueError(f"there is no arm {arm!r}{fate}; the arms are {list(self.names[:20])}")

    cdef Py_ssize_t eligible(self, among, Py_ssize_t* places, char* seen) except -1:
        """List the live arms among these, once each. Both arrays have room for all that are live."""
        cdef Py_ssize_t count = 0, place = -1, stop
        if type(among) is not list and type(among) is not tuple:
            if isinstance(among, (str, bytes, dict)):
                raise TypeError(f"among must be a list of arms, not {among!r}")
            among = among.tolist() if hasattr(among, "tolist") else among
        names = tuple(among)  # another thread may be changing a list
        memset(seen, 0, self.live)
        for arm in names:
            if arm is True or arm is False:
                raise TypeError("among must list the arms' names, and not be a mask")
            # A list that was filtered from `arms` needs no lookups.
            place, stop = place + 1, min(place + 4, self.live)
            while place < stop and self.names[place] is not arm:
                place += 1
            if place >= stop:
                found = None if type(arm) is list else self.places.get(arm)
                if found is None:
                    self.require(arm)
                place = found
            if 0 <= place < self.live and not seen[place]:
                seen[place], places[count] = True, place
                count += 1
        if count == 0:
            raise ValueError(f"no arm among {list(names[:20])} is live")
        return count
