from collections.abc import Sequence, Sized


def check_list_lengths(lists: Sequence[Sized]) -> None:
    """Raise ValueError unless the lists all have one length."""
    lengths = [len(values) for values in lists]
    if len(set(lengths)) > 1:
        raise ValueError(f"each list needs one entry for every variant, but their lengths are {lengths}")
