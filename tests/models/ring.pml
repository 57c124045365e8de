/* The ring of ferry/kit/ring.hpp, on a processor that reorders all that C++ allows it to.
 * Each MUTANT takes away one precaution, and must be caught. */
#define LINES 4
#define RECORDS 9
#define BUFFERED 3

/* A line is its first word and the rest. A header is 16 * lap + lines; a record's rest holds its number. */
#define FIRST(line) (2 * ((line) % LINES))
#define REST(line) (FIRST(line) + 1)
#define LAP(line) (1 + (line) / LINES % 2)
#define SKIP 15
byte memory[2 * LINES];
byte consumed;
bool writer_sleeps, writer_woken;

/* The writer's stores that have not landed. They do so in any order, but a release waits for all before it. */
byte place[BUFFERED], value[BUFFERED], waiting;
bool releases[BUFFERED];

inline store(to, what, release) {
    d_step { waiting < BUFFERED -> place[waiting] = to; value[waiting] = what; releases[waiting] = release; waiting++ }
}

inline land(index) {
    memory[place[index]] = value[index];
    waiting--;
    for (slot : index .. BUFFERED - 2) {
        place[slot] = place[slot + 1]; value[slot] = value[slot + 1]; releases[slot] = releases[slot + 1]
    }
    place[BUFFERED - 1] = 0; value[BUFFERED - 1] = 0; releases[BUFFERED - 1] = false; slot = 0
}

active proctype store_buffer() {
    byte slot;
end:
    do
    :: d_step { waiting > 0 -> land(0) }
    :: d_step { waiting > 1 && !releases[1] && place[1] != place[0] -> land(1) }
    :: d_step { waiting > 2 && !releases[2] && place[2] != place[0] && place[2] != place[1] -> land(2) }
    od
}

inline await_room(needed) {
    do
    :: LINES - (MUTANT != 1) - (cursor - known) >= needed -> break /* 1: no line stays free */
    :: else ->
        if
        :: atomic { consumed != known -> known = consumed }
        :: else ->
            atomic { waiting == 0 -> writer_sleeps = true };
            if
            :: MUTANT != 2 && consumed != known /* 2: no second look before sleeping */
            :: else -> atomic { writer_woken -> writer_woken = false }
            fi
        fi
    od
}

inline publish(header, length) {
    if
    :: stale[(cursor + length) % LINES] && MUTANT != 3 -> /* 3: an old payload is not cleared */
        stale[(cursor + length) % LINES] = false;
        store(FIRST(cursor + length), 0, false)
    :: else
    fi;
    store(FIRST(cursor), 16 * LAP(cursor) + header, MUTANT != 4); /* 4: the header is no release */
    cursor = cursor + length
}

active proctype writer() {
    byte cursor, known, number, lines;
    bool stale[LINES];
    for (number : 1 .. RECORDS) {
        if
        :: lines = 1
        :: lines = 1; store(FIRST(cursor), 0, false) /* expect_write() */
        :: lines = 2
        fi;
        if
        :: cursor % LINES + lines > LINES -> await_room(1); publish(SKIP, 1)
        :: else
        fi;
        await_room(lines);
        store(REST(cursor), number, false);
        if
        :: lines == 2 ->
            stale[(cursor + 1) % LINES] = true;
            store(FIRST(cursor + 1), 16 * LAP(cursor + LINES) + 1, false); /* data that looks like a header */
            store(REST(cursor + 1), number, false)
        :: else
        fi;
        publish(lines, lines)
    }
}

inline check_payload() {
    assert(memory[REST(cursor)] == number);
    assert(lines == 1 || memory[REST(cursor + 1)] == number && memory[FIRST(cursor + 1)] != 0)
}

active proctype reader() {
    byte cursor, number = 1, lines, early;
    do
    :: number > RECORDS -> break
    :: else ->
        if
        :: MUTANT == 5 -> early = memory[REST(cursor)] /* 5: the header is no acquire */
        :: else
        fi;
        atomic { memory[FIRST(cursor)] / 16 == LAP(cursor) -> lines = memory[FIRST(cursor)] % 16 };
        if
        :: lines == SKIP -> lines = 1
        :: else ->
            assert(MUTANT != 5 || early == number);
            if
            :: MUTANT == 6 -> consumed = cursor + lines /* 6: the report is no release */
            :: else
            fi;
            check_payload();
            number++
        fi;
        atomic { cursor = cursor + lines; consumed = cursor; lines = 0 };
        if
        :: atomic { writer_sleeps -> writer_sleeps = false }; writer_woken = true
        :: else
        fi
    od
}
