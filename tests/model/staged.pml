/*
 * The staged protocol of kernels/protocols/staged.h and phases.h, and so the step loop of steps.h
 * with no couriers. A rank has BLOCKS threads, 1 or 2, and each is a whole block. Its sync warp
 * publishes before its workers move, which is as early as a peer can see that.
 *
 * The moves of a step are atomic. Nothing synchronises within a step, so two steps that race can
 * run in either order here, and one of the orders breaks NO_OVERWRITE or OWN_DATA.
 *
 * LAGS is the set of lags to draw from: 1, 2, or 3 for both. All calls have one grid and one size
 * of chunk, and no rank offers a window. See call.pml for the rest.
 */

#define THREADS BLOCKS

/* The other collectives have the edges of one of these. A multicast store is a store to each. */
#define ALL_TO_ALL 2
#define GATHER 4
#define SCATTER 8
#define ALL_REDUCE 16
#define REDUCE 32
#define BROADCAST 64
#define SWITCH_REDUCE_SCATTER 128
#define SWITCH_ALL_REDUCE 256
#define ANY 511
#define LONG 512 /* added to a kind that has a lag of 2 */

#define SHORT_RING 10         /* a ring has half its slots */
#define EARLY_STEP 11         /* a step waits for one step too few */
#define STOPPED_CLOCK 12      /* progress words of an earlier call count in this one */
#define STEP_AFTER_FAILURE 13 /* a block goes on, and publishes, after a failed wait */
#define NO_BARRIER 14         /* a rank leaves while the switch may still read its heap */
#define ONE_BARRIER 15        /* a sum is trusted though a peer may have been killed before it */

/* In the order of tutti_run_steps, whose early and late publishing are the two PUBLISHING phases.
 * The steps after the last, with no moves, are tutti_peer_barrier. */
#define SIGNING 2
#define PUBLISHING_FIRST 3
#define CHECKING 4
#define AWAITING 5
#define PUBLISHING_LAST 6
#define MOVING 7

/* plan_rounds, of runtime/plan/plan.c. Six rounds reuse two of four slots. */
#define LAG (self.kind & LONG -> 2 : 1)
#define ROUNDS (self.kind & LONG -> 6 : 1)
#define HOPS (self.receivers != 0 -> 2 : 1)
#define STEPS (ROUNDS + HOPS * LAG)
#define ADVANCE (self.kind == ELSEWHERE || BUG == STOPPED_CLOCK -> 0 : STEPS + 1)
#define SWITCH_REDUCES ((self.kind & (SWITCH_REDUCE_SCATTER | SWITCH_ALL_REDUCE)) != 0)

/* tutti_first_slot, and the offset that tutti_phase_tile adds. */
#if LAGS & 2
#define RINGS 8
#else
#define RINGS 2
#endif
#define HALF_CHUNKS (RINGS * BLOCKS * RANKS)
#define LANE_RINGS (self.owners == ALL -> HOPS : 1) /* tutti_route_rings */
#define RING(round, hop) (((round) & (BUG == SHORT_RING -> LAG : 2 * LAG) - 1) * LANE_RINGS + \
                          hop % LANE_RINGS)
#define LANES (self.kind & SCATTER -> 1 : RANKS)
#define AT(holder, round, hop, lane) ((holder * 2 + HALF(self.call)) * HALF_CHUNKS + \
                                      (RING(round, hop) * BLOCKS + thread) * LANES + lane % LANES)

#define IS_STORING (me.phase == SIGNING || me.phase == PUBLISHING_FIRST || \
                    me.phase == PUBLISHING_LAST)

/* tutti_await_peers */
#define PROGRESS(holder, sender) progress[(holder * BLOCKS + thread) * RANKS + sender]
#define NEEDED (me.step >= STEPS -> me.step : me.step + (BUG != EARLY_STEP) - LAG)
#define IS_BEHIND(peer) (PROGRESS(rank, peer) < self.counter + NEEDED)
#define AWAITED (me.phase == CHECKING || me.phase == AWAITING -> PEERS : 0)
#define MISSING (me.phase == CHECKING -> UNSIGNED : PEERS & THOSE(IS_BEHIND))

/* The heap of a rank that has finished, failed or been killed may leave the switch at once. */
#define IS_UNBOUND(peer) ranks[peer].stopped

#include "call.pml"

byte chunks[RANKS * 2 * HALF_CHUNKS]; /* zero once read */
byte progress[RANKS * BLOCKS * RANKS];
hidden byte value;

inline draw_kind()
{
    if
    :: OFFER(ELSEWHERE)
    :: OFFER(ALL_TO_ALL)
    :: OFFER(GATHER)
    :: OFFER(SCATTER)
    :: OFFER(ALL_REDUCE)
    :: OFFER(REDUCE)
    :: OFFER(BROADCAST)
    :: OFFER(SWITCH_REDUCE_SCATTER)
    :: OFFER(SWITCH_ALL_REDUCE)
    fi;
    if
    :: LAGS & 1 || self.kind == ELSEWHERE
    :: LAGS & 2 && self.kind != ELSEWHERE -> self.kind = self.kind | LONG
    fi
}

/* The root of a broadcast copies its own output, and nothing comes back to it. */
#define HAS_OUTPUT HAS((self.receivers != 0 -> self.receivers : self.owners), rank)

/* route_in_one_hop and route_in_two_hops, of runtime/plan/plan.c, and tutti_bulk_run. */
inline launch()
{
    if
    :: self.kind == ELSEWHERE
    :: self.kind & (ALL_TO_ALL | SWITCH_REDUCE_SCATTER) -> route(ALL, ALL, 0)
    :: self.kind & GATHER -> route(ALL, ONLY(1), 0)
    :: self.kind & SCATTER -> route(ONLY(0), ALL, 0)
    :: self.kind & (ALL_REDUCE | SWITCH_ALL_REDUCE) -> route(ALL, ALL, ALL)
    :: self.kind & REDUCE -> route(ALL, ALL ^ ONLY(0), ONLY(0))
    :: self.kind & BROADCAST -> route(ONLY(2), ALL ^ ONLY(2), ALL ^ ONLY(2))
    fi;
    self.owed = HAS_OUTPUT * ROUNDS * BLOCKS * (HAS(self.owners, rank) -> HOPS : 1);
    self.threads[BLOCKS - 1].phase = (self.kind == ELSEWHERE -> ARRIVED : MOVING);
    self.threads[0].phase = SIGNING
}

inline forget_heap()
{
    for (each : 0 .. BLOCKS * RANKS - 1) {
        progress[rank * BLOCKS * RANKS + each] = 0
    }
    if
    :: SWITCH_REDUCES && !IS_UNBOUND(rank)
    :: else ->
        for (each : 0 .. 2 * HALF_CHUNKS - 1) {
            chunks[rank * 2 * HALF_CHUNKS + each] = 0
        }
    fi
}

#define IN_STEP (me.phase == PUBLISHING_FIRST && me.step > 0 && LAG == 1 || \
                 me.phase == CHECKING && me.step == LAG || \
                 me.phase == AWAITING && me.step >= LAG || \
                 me.phase == PUBLISHING_LAST && LAG == 2 && me.step > 0 && me.step + 1 < STEPS || \
                 me.phase == MOVING)
#define HAS_BARRIER (SWITCH_REDUCES && BUG != NO_BARRIER)
#define HAS_SECOND_BARRIER (me.step == STEPS && HOPS == 1 && BUG != ONE_BARRIER)
#define IN_BARRIER (me.phase == PUBLISHING_FIRST || me.phase == AWAITING)

/* The control flow of tutti_run_steps: on to the next phase that this step has. */
inline proceed()
{
    do
    :: self.kind == ELSEWHERE && me.phase == SIGNING ->
        me.phase = CHECKING;
        break
    :: self.kind == ELSEWHERE && me.phase == CHECKING || me.step == STEPS && !HAS_BARRIER ->
        arrive();
        break
    :: HAS_BARRIER && HAS_SECOND_BARRIER && me.phase == AWAITING ->
        me.step++;
        me.phase = PUBLISHING_FIRST;
        break
    :: HAS_BARRIER && !HAS_SECOND_BARRIER && me.step >= STEPS && me.phase == AWAITING ->
        arrive();
        break
    :: else ->
        me.phase++;
        if
        :: (me.step < STEPS -> IN_STEP : IN_BARRIER) -> break
        :: else
        fi
    od;
    skip /* a d_step may not end in a break */
}

/* tutti_publish */
inline publish(reached)
{
    for (each : 0 .. RANKS - 1) {
        if
        :: HAS(reached & PEERS, each) && !ranks[each].stopped ->
            PROGRESS(each, rank) = self.counter + me.step
        :: else
        fi
    }
}

inline store(reached)
{
    if
    :: me.phase == SIGNING -> sign(reached)
    :: else -> publish(reached)
    fi
}

/* Ranks that differ in a call lay out the half differently, but none of them reads it. */
inline write_chunk(holder, round, hop, lane)
{
    if
    :: ranks[holder].stopped
    :: else ->
        other = AT(holder, round, hop, lane);
        require(NO_OVERWRITE, chunks[other] == 0 || HAS(mismatched, self.call));
        chunks[other] = value
    fi
}

inline read_chunk(holder, round, hop, lane)
{
    other = AT(holder, round, hop, lane);
    require(OWN_DATA, (chunks[other] & ~SPOILED) == STAMP(round));
    value = value | (chunks[other] != STAMP(round)) * SPOILED;
    chunks[other] = 0
}

/* tutti_push_column */
inline push(round)
{
    value = INPUT(round);
    for (each : 0 .. RANKS - 1) {
        if
        :: SWITCH_REDUCES -> write_chunk(rank, round, 0, each)
        :: !SWITCH_REDUCES && HAS(self.owners & PEERS, each) -> write_chunk(each, round, 0, rank)
        :: else
        fi
    }
}

/* tutti_combine_column, and tutti_collect_column where there is one hop. */
inline combine(round)
{
    value = INPUT(round);
    for (each : 0 .. RANKS - 1) {
        if
        :: SWITCH_REDUCES && IS_UNBOUND(each) -> value = value | SPOILED
        :: SWITCH_REDUCES && !IS_UNBOUND(each) -> read_chunk(each, round, 0, rank)
        :: !SWITCH_REDUCES && HAS(self.senders & PEERS, each) -> read_chunk(rank, round, 0, each)
        :: else
        fi
    }
    for (each : 0 .. RANKS - 1) {
        if
        :: HAS(self.receivers & PEERS, each) -> write_chunk(each, round, 1, rank)
        :: else
        fi
    }
    self.owed = self.owed - (HAS_OUTPUT && value == STAMP(round))
}

/* tutti_collect_column, of the second hop. */
inline collect(round)
{
    value = STAMP(round);
    for (each : 0 .. RANKS - 1) {
        if
        :: HAS(self.owners & PEERS, each) -> read_chunk(rank, round, 1, each)
        :: else
        fi
    }
    self.owed = self.owed - (value == STAMP(round))
}

#define IS_DUE(delay) (me.step >= delay && me.step < delay + ROUNDS)

/* tutti_phases_move */
inline move()
{
    if
    :: HAS(self.senders, rank) && IS_DUE(0) -> push(me.step)
    :: else
    fi;
    if
    :: HAS(self.owners, rank) && IS_DUE(LAG) -> combine(me.step - LAG)
    :: else
    fi;
    if
    :: HAS(self.receivers, rank) && IS_DUE(2 * LAG) -> collect(me.step - 2 * LAG)
    :: else
    fi;
    me.step++;
    me.phase = PUBLISHING_FIRST - 1
}

inline fail_wait()
{
#if BUG == STEP_AFTER_FAILURE
    if
    :: me.phase == AWAITING && me.step < STEPS -> proceed()
    :: else -> arrive()
    fi
#else
    arrive()
#endif
}

active [RANKS * BLOCKS] proctype kernel()
{
    byte rank = (_pid - 1) / BLOCKS;
    byte thread = (_pid - 1) % BLOCKS;
end:
    do
    :: shared_step()
    :: d_step { me.phase == AWAITING && MISSING == 0 -> proceed() }
    :: d_step { me.phase == MOVING -> move(); proceed() }
    od
}
