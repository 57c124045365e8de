/* How smcuda's senders get the attention of a receiver that may poll, stop polling or sleep at any moment:
 * Endpoint::notify() against Receiver::prepare_to_sleep(). A lost wake-up shows as a deadlock.
 * Each MUTANT takes away one precaution, and must be caught. */
#define SENDERS 2
#define MESSAGES 2

byte buffered[SENDERS]; /* records that are stored, but that the receiver cannot see yet */
byte visible[SENDERS];
bool polled[SENDERS];
byte seen[SENDERS]; /* the sleep that a sender is about to end */
byte doorbell, sleep_id, sleeps, received;
bool datagram;

inline fence(sender) { visible[sender] = visible[sender] + buffered[sender]; buffered[sender] = 0 }

active [SENDERS] proctype sender() {
    byte count;
    for (count : 1 .. MESSAGES) {
        buffered[_pid]++;
        if
        :: polled[_pid]
        :: else ->
            atomic { fence(_pid); doorbell = doorbell | 1 << _pid };
            seen[_pid] = sleep_id;
            if
            :: seen[_pid] != 0 ->
                datagram = true;
                atomic { sleep_id = (sleep_id == seen[_pid] -> 0 : sleep_id); seen[_pid] = 0 }
            :: else
            fi
        fi
    }
}

active proctype store_buffers() {
end:
    do
    :: d_step { buffered[0] != 0 -> buffered[0]--; visible[0]++ }
    :: d_step { buffered[1] != 0 -> buffered[1]--; visible[1]++ }
    od
}

active proctype receiver() {
    byte bits, ring;
    bool listed[SENDERS];
    do
    :: received == SENDERS * MESSAGES -> break
    :: else ->
        atomic { bits = doorbell; doorbell = 0 };
        for (ring : 0 .. SENDERS - 1) {
            if
            :: listed[ring] || (bits & 1 << ring) != 0 ->
                atomic { received = received + visible[ring]; visible[ring] = 0 };
                if
                :: listed[ring] = true; polled[ring] = true
                :: skip
                fi
            :: else
            fi
        }
        bits = 0;
        if
        :: skip
        :: received < SENDERS * MESSAGES ->
            polled[0] = false;
            polled[1] = false;
            if
            :: MUTANT != 1 && (listed[0] || listed[1]) -> atomic { fence(0) }; atomic { fence(1) } /* 1: no membarrier */
            :: else
            fi;
            for (ring : 0 .. SENDERS - 1) {
                if
                :: MUTANT != 2 && listed[ring] && visible[ring] != 0 -> doorbell = doorbell | 1 << ring /* 2: no last look */
                :: else
                fi;
                listed[ring] = false
            }
            /* 3: all sleeps look alike. Otherwise only those need differ that a sender may have seen. */
            atomic { sleeps = (MUTANT == 3 -> 1 : sleeps + (sleep_id == 0 || seen[0] == sleeps || seen[1] == sleeps)); sleep_id = sleeps };
            if
            :: MUTANT != 4 && doorbell != 0 /* 4: the doorbell is not looked at again */
            :: else -> datagram; datagram = false
            fi
        fi
    od
}
