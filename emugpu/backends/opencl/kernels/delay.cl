/* Keeps the device busy while the host queues the commands that are to be timed. */
__kernel void delay(__global uint *sink, uint steps) {
    uint x = steps;
    for (uint step = 0; step < steps; step++) x = x * x + step;
    *sink = x;
}
