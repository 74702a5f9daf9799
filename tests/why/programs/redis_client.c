/* Sends redis quick commands at random times, and twice a slow one:  redis_client SOCKET COMMAND */
#include "log.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void call(int fd, const char *command)
{
    char reply[4096];
    if (dprintf(fd, "%s\r\n", command) < 0 || read(fd, reply, sizeof reply) < 0)
        exit(1);
}

int main(int argc, char **argv)
{
    struct sockaddr_un address = {AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    snprintf(address.sun_path, sizeof address.sun_path, "%s", argv[1]);
    while (connect(fd, (struct sockaddr *)&address, sizeof address) != 0)
        usleep(50000);
    for (int turn = 1; turn <= 160; turn++) {
        usleep((useconds_t)(turn * turn * 7919 % 6000 * (turn % 7 ? 1 : 8)));
        int64_t begin_ns = now_ns();
        call(fd, turn % 70 ? "INCR visits" : argv[argc - 1]);
        log_if_late(begin_ns);
    }
    return 0;
}
