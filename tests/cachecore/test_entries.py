from cachecore.routing.adapter_contract import MAX_SECONDS, read_confirmation
from cachecore.routing.entries import Entry, Pin, positions_to_pin

EMPTY = Entry("model", "interface", "project", "path")


def test_the_ladder_doubles_from_each_end():
    assert positions_to_pin(20) == {0, 1, 3, 4, 7, 12, 15, 16, 18, 19, 20}
    assert positions_to_pin(0) == {0}


def test_the_latest_upstream_comes_first_and_a_pin_is_never_shortened():
    entry = EMPTY.pinned(Pin("A", 900), 0).pinned(Pin("B", 100), 1).matched(1)
    assert entry.warm == (Pin("B", 100), Pin("A", 900))
    renewed = entry.pinned(Pin("A", 200), 150).matched(150)
    assert (renewed.matches, renewed.warm) == (2, (Pin("A", 900),))


def test_a_renewal_does_not_extend_metadata_and_a_confirmation_replaces_it():
    confirmed = EMPTY.pinned(Pin("A", 100, 100, "old"), 0)
    renewed = confirmed.pinned(Pin("A", 500), 50).matched(50)
    assert renewed.confirmation("A", 99).metadata == "old"
    assert (renewed.confirmation("A", 100), renewed.confirmation("B", 99)) == (None, None)
    assert renewed.pinned(Pin("B", 900), 101).warm[1] == Pin("A", 500)
    assert renewed.pinned(Pin("A", 80, 80), 60).warm == (Pin("A", 80, 80),)


def test_an_expired_entry_forgets_that_it_was_shared():
    shared = Entry("model", "interface", "project", "path", 9, (Pin("A", 100),))
    assert shared.pinned(Pin("A", 900), 101).matches == 0


def test_an_unreadable_expiry_is_ten_minutes_and_a_far_one_is_capped():
    def expires(text):
        return read_confirmation({b"x-dial-cache-breakpoint-path": b"p", b"x-dial-cache-expire-at": text}, 1000).expires

    assert [expires(text) for text in (b"1234", b"", b"2027-01-01", b"1234.5")] == [1234, 1600, 1600, 1600]
    assert expires(b"9" * 13) == 1000 + MAX_SECONDS
