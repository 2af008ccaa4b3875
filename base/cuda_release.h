/* Includes cuda.h so that CUDA 12 and CUDA 13 give the same names, and names the oldest driver for
 * each. */
#pragma once

#include <cuda.h>

#if CUDA_VERSION < 12040
#error "Tutti needs CUDA 12.4 or later"
#elif CUDA_VERSION < 13000
/* CUDA 12 has the entry points that CUDA 13 gives these names to, but keeps the names for older
 * ones. */
#undef cuStreamGetCaptureInfo
#undef cuStreamUpdateCaptureDependencies
#define cuDeviceGetUuid cuDeviceGetUuid_v2
#define cuGraphAddDependencies cuGraphAddDependencies_v2
#define cuGraphRemoveDependencies cuGraphRemoveDependencies_v2
#define cuStreamGetCaptureInfo cuStreamGetCaptureInfo_v3
#define cuStreamUpdateCaptureDependencies cuStreamUpdateCaptureDependencies_v2
#define TUTTI_DRIVER_VERSION 12040
#define TUTTI_DRIVER_NAME "a driver for CUDA 12.4, which is release 550"
#else
#define TUTTI_DRIVER_VERSION 13000
#define TUTTI_DRIVER_NAME "a driver for CUDA 13, which is release 580"
#endif
