/* A plain C program that runs the kernel `count` of a zebin, with a buffer of 32 integers. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

int clGetPlatformIDs(unsigned, void **, unsigned *);
int clGetDeviceIDs(void *, uint64_t, unsigned, void **, unsigned *);
int clGetDeviceInfo(void *, unsigned, size_t, void *, size_t *);
void *clCreateContext(void *, unsigned, void **, void *, void *, int *);
void *clCreateCommandQueue(void *, void *, uint64_t, int *);
void *clCreateBuffer(void *, uint64_t, size_t, void *, int *);
void *clCreateProgramWithBinary(void *, unsigned, void **, size_t *, char **, int *, int *);
int clBuildProgram(void *, unsigned, void **, char *, void *, void *);
void *clCreateKernel(void *, const char *, int *);
int clSetKernelArg(void *, unsigned, size_t, void *);
int clEnqueueNDRangeKernel(void *, void *, unsigned, size_t *, size_t *, size_t *, unsigned, void *,
                           void *);
int clEnqueueReadBuffer(void *, void *, unsigned, size_t, size_t, void *, unsigned, void *, void *);
int clReleaseMemObject(void *);

static void *buffer;
static void release_buffer(void) { clReleaseMemObject(buffer); }

int main(int count, char **arguments) {
    static char zebin[1 << 16], name[256];
    char *binary = zebin;
    size_t size = fread(zebin, 1, sizeof zebin, fopen(arguments[1], "rb"));
    size_t items = atoi(arguments[2]);
    void *platform, *device;
    unsigned platforms;
    int results[32], first = 100;
    if (clGetPlatformIDs(1, &platform, &platforms)) return 10;
    clGetDeviceIDs(platform, 4, 1, &device, NULL);
    clGetDeviceInfo(device, 0x102B, sizeof name, name, NULL);
    printf("%u platform: %s\n", platforms, name);

    void *context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    void *queue = clCreateCommandQueue(context, device, 0, NULL);
    buffer = clCreateBuffer(context, 0, sizeof results, NULL, NULL);
    void *program = clCreateProgramWithBinary(context, 1, &device, &size, &binary, NULL, NULL);
    if (clBuildProgram(program, 0, NULL, NULL, NULL, NULL)) return 11;
    void *kernel = clCreateKernel(program, "count", NULL);
    clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
    clSetKernelArg(kernel, 1, sizeof first, &first);
    atexit(release_buffer);
    signal(SIGTERM, exit);
    fflush(stdout);
    if (clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL)) return 12;
    clEnqueueReadBuffer(queue, buffer, 1, 0, sizeof results, results, 0, NULL, NULL);
    printf("%d ... %d\n", results[0], results[31]);
    /* The driver must leave no child for its host to wait for. */
    return waitpid(-1, NULL, WNOHANG) == -1 ? 0 : 13;
}
