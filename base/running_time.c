/* Sums the gaps between calls, and cuts long ones short. */
#include "base/running_time.h"

#include "base/system.h"

#define LONGEST_GAP 0.3

/* Nothing but a signal handler is told of a stop, so it is recognised by the gap that it leaves. */
double tutti_running_seconds(void)
{
    static _Thread_local double previous;
    static _Thread_local double total;
    double now = tutti_seconds();
    total += now - previous < LONGEST_GAP ? now - previous : LONGEST_GAP;
    previous = now;
    return total;
}
