// Sends one datagram to a Unix socket, as a service does to tell systemd that it is ready.
// Usage: datagram PATH TEXT
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

int main(int argc, char **argv) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (argc != 3 || strlen(argv[1]) >= sizeof address.sun_path)
        return 2;
    strcpy(address.sun_path, argv[1]);
    int sender = socket(AF_UNIX, SOCK_DGRAM, 0);
    return sendto(sender, argv[2], strlen(argv[2]), 0, (struct sockaddr *)&address, sizeof address) < 0;
}
