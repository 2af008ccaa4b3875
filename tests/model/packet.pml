/*
 * The packet protocol of kernels/protocols/packet.h. A rank has a sync warp and a worker, which
 * synchronise only at the end of a call, as if in different blocks. A piece is one word, and a
 * worker polls for all senders at once. See call.pml for the rest.
 */

#define THREADS 2
#define SYNC_WARP 0
#define WORKER 1

/* The other collectives have the edges of one of the first three. */
#define ALL_REDUCE 2
#define BROADCAST 4
#define REDUCE 8
#define TWO_HOP_ALL_REDUCE 16
#define TWO_HOP_BROADCAST 32
#define TWO_HOP_REDUCE 64
#define ANY 127

#define NO_SCRUB 10          /* old words stay when their flag comes round again */
#define LATE_SCRUB 11        /* the signature leaves before the scrub */
#define PUT_AFTER_FAILURE 12 /* an owner passes on what a failed wait gave it */

#define SCRUBBING 2
#define SIGNING 3
#define CHECKING 4
#define PUTTING 5 /* in this phase and the next, the worker's step is the hop */
#define GETTING 6

/* tutti_packet_flag, at the narrowest that TUTTI_PACKET_FLAG_BITS allows. */
#define FLAG_MASK 3
#define FLAG ((self.counter & FLAG_MASK) + FLAG_MASK + 1)
#define SCRUBS (self.kind != ELSEWHERE && (self.counter & FLAG_MASK) < 2 && \
                BUG != NO_SCRUB && BUG != ONE_HALF) /* one half leaves none idle */
#define ADVANCE (self.kind != ELSEWHERE)

/* tutti_packet_at */
#define HALF_WORDS (2 * RANKS)
#define HALF_AT(holder, packets) ((holder * 2 + HALF(packets)) * HALF_WORDS)
#define AT(holder, sender) (HALF_AT(holder, self.counter) + 2 * sender + me.step)

#define IS_STORING (me.phase == SIGNING || me.phase == PUTTING)
#define TARGETS (me.step == 0 -> self.owners : self.receivers)
#define SOURCES (me.step == 0 -> self.senders : self.owners)
#define IS_UNFLAGGED(sender) (flags[AT(rank, sender)] != FLAG)
#define AWAITED (me.phase == CHECKING -> PEERS : (me.phase == GETTING -> SOURCES : 0))
#define MISSING (me.phase == CHECKING -> UNSIGNED : SOURCES & THOSE(IS_UNFLAGGED))

#include "call.pml"

byte flags[RANKS * 2 * HALF_WORDS];
byte words[RANKS * 2 * HALF_WORDS]; /* zero once read */

inline draw_kind()
{
    if
    :: OFFER(ELSEWHERE)
    :: OFFER(ALL_REDUCE)
    :: OFFER(BROADCAST)
    :: OFFER(REDUCE)
    :: OFFER(TWO_HOP_ALL_REDUCE)
    :: OFFER(TWO_HOP_BROADCAST)
    :: OFFER(TWO_HOP_REDUCE)
    fi
}

/* route_in_one_hop and route_in_two_hops of plan.c, and the start of tutti_packet_run. */
inline launch()
{
    if
    :: self.kind == ELSEWHERE
    :: self.kind == ALL_REDUCE -> route(ALL, ALL, 0)
    :: self.kind == BROADCAST -> route(ONLY(0), ALL, 0)
    :: self.kind == REDUCE -> route(ALL, ONLY(1), 0)
    :: self.kind == TWO_HOP_ALL_REDUCE -> route(ALL, ALL, ALL)
    :: self.kind == TWO_HOP_BROADCAST -> route(ONLY(2), ALL, ALL)
    :: self.kind == TWO_HOP_REDUCE -> route(ALL, ALL, ONLY(0))
    fi;
    self.owed = HAS((self.receivers != 0 -> self.receivers : self.owners), rank);
    self.threads[SYNC_WARP].phase = (SCRUBS && BUG != LATE_SCRUB -> SCRUBBING : SIGNING);
    self.threads[WORKER].phase = (HAS(self.senders, rank) -> PUTTING :
                                  (HAS(self.owners, rank) -> GETTING : ARRIVED))
}

inline forget_heap()
{
    for (each : 0 .. 2 * HALF_WORDS - 1) {
        flags[rank * 2 * HALF_WORDS + each] = 0;
        words[rank * 2 * HALF_WORDS + each] = 0
    }
}

/* tutti_packet_scrub */
inline scrub()
{
    for (each : 0 .. HALF_WORDS - 1) {
        other = HALF_AT(rank, self.counter + 1) + each;
        require(NO_OVERWRITE, words[other] == 0);
        flags[other] = 0;
        words[other] = 0
    }
    me.phase = (BUG == LATE_SCRUB -> CHECKING : SIGNING)
}

/* tutti_packet_put */
inline put(reached)
{
    for (each : 0 .. RANKS - 1) {
        if
        :: HAS(reached & TARGETS, each) && !ranks[each].stopped ->
            other = AT(each, rank);
            require(NO_OVERWRITE, words[other] == 0);
            flags[other] = FLAG;
            words[other] = (me.step == 0 -> INPUT(0) : me.data)
        :: else
        fi
    }
    me.data = 0
}

inline store(reached)
{
    if
    :: me.phase == SIGNING -> sign(reached)
    :: else -> put(reached)
    fi
}

/* The control flow of tutti_packet_run. */
inline proceed()
{
    if
    :: me.phase == SIGNING -> me.phase = (SCRUBS && BUG == LATE_SCRUB -> SCRUBBING : CHECKING)
    :: me.phase == PUTTING && HAS(TARGETS, rank) -> me.phase = GETTING
    :: else -> arrive()
    fi
}

/* The second hop of tutti_packet_combine. */
inline pass_on()
{
    me.phase = PUTTING;
    me.step = 1
}

/* The poll of tutti_packet_get or tutti_packet_get_batch that finds all its flags. */
inline get()
{
    me.data = STAMP(0);
    for (each : 0 .. RANKS - 1) {
        if
        :: HAS(SOURCES, each) ->
            other = AT(rank, each);
            me.data = me.data | (words[other] != STAMP(0)) * SPOILED;
            words[other] = 0;
            flags[other] = (CALLS > FLAG_MASK + 1 -> flags[other] : 0) /* else it cannot recur */
        :: else
        fi
    }
    if
    :: me.step == 0 && self.receivers != 0 -> pass_on()
    :: else ->
        self.owed = self.owed - (me.data == STAMP(0));
        arrive()
    fi
}

/* A poll would take this word, whether or not the others have come. */
#define IS_FOREIGN(sender) (!IS_UNFLAGGED(sender) && \
                            (words[AT(rank, sender)] & ~SPOILED) != STAMP(0))

inline fail_wait()
{
    if
    :: BUG == PUT_AFTER_FAILURE && me.phase == GETTING && me.step == 0 && self.receivers != 0 ->
        me.data = STAMP(0) | SPOILED;
        pass_on()
    :: else -> arrive()
    fi
}

active [RANKS * THREADS] proctype kernel()
{
    byte rank = (_pid - 1) / THREADS;
    byte thread = (_pid - 1) % THREADS;
end:
    do
    :: shared_step()
    :: d_step { me.phase == SCRUBBING -> scrub() }
    :: d_step { me.phase == GETTING && MISSING == 0 -> get() }
    :: d_step {
        me.phase == GETTING && (SOURCES & THOSE(IS_FOREIGN)) != 0 -> require(OWN_DATA, false)
    }
    od
}
