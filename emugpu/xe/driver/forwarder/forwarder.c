/* A second, tiny library, which leads Khronos's ICD loader to the driver.
 *
 * ocl-icd finds the driver by OCL_ICD_VENDORS, and Khronos's loader finds this library by
 * OCL_ICD_FILENAMES. Recent releases of ocl-icd read both variables, and would list the platform
 * twice if both named the driver. They skip this library, since it has no clGetPlatformInfo.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

__attribute__((visibility("default"))) void *clGetExtensionFunctionAddress(const char *name) {
    const char *path = getenv("OCL_ICD_VENDORS");
    if (!path || strcmp(name, "clIcdGetPlatformIDsKHR")) return NULL;
    void *driver = dlopen(path, RTLD_NOW);
    return driver ? dlsym(driver, name) : NULL;
}
