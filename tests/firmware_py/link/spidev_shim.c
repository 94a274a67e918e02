// A preloaded stub of the kernel's spidev driver, which passes each transfer to a callback.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/spi/spidev.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

void (*on_transfer)(const uint8_t *sent, uint8_t *received, uint32_t length, uint32_t hz, int mode);

static uint8_t mode = 3, bits = 8;  // as another program might have left it
static uint32_t speed_hz = 125000000;

// Redirect the nonexistent /dev/spidev999.1 to the file that FAKE_SPIDEV names.
int open64(const char *path, int flags, unsigned permissions) {
    int (*real)(const char *, int, ...) = dlsym(RTLD_NEXT, "open64");
    return real(strcmp(path, "/dev/spidev999.1") ? path : getenv("FAKE_SPIDEV"), flags, permissions);
}

int ioctl(int descriptor, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);

    struct spi_ioc_transfer *transfer = argument;
    switch (request) {
    case SPI_IOC_RD_MODE: *(uint8_t *)argument = mode; return 0;
    case SPI_IOC_WR_MODE: mode = *(uint8_t *)argument; return 0;
    case SPI_IOC_RD_BITS_PER_WORD: *(uint8_t *)argument = bits; return 0;
    case SPI_IOC_RD_MAX_SPEED_HZ: *(uint32_t *)argument = speed_hz; return 0;
    case SPI_IOC_WR_MAX_SPEED_HZ: speed_hz = *(uint32_t *)argument; return 0;
    case SPI_IOC_MESSAGE(1):
        if (transfer->len > 4096) return errno = EMSGSIZE, -1;
        on_transfer((uint8_t *)transfer->tx_buf, (uint8_t *)transfer->rx_buf, transfer->len,
                    transfer->speed_hz, mode);
        return transfer->len;
    }
    int (*real)(int, unsigned long, void *) = dlsym(RTLD_NEXT, "ioctl");
    return real(descriptor, request, argument);
}
