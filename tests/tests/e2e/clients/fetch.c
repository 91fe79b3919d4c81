/* Prints a host's front page, over plain HTTP. */
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int count, char **arguments) {
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM};
    if (count != 2 || getaddrinfo(arguments[1], "80", &hints, &found) != 0)
        return 1;
    int server = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(server, found->ai_addr, found->ai_addrlen) != 0)
        return 2;
    dprintf(server, "GET / HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n", arguments[1]);
    char chunk[512];
    for (ssize_t length; (length = read(server, chunk, sizeof chunk)) > 0;)
        fwrite(chunk, 1, length, stdout);
    return 0;
}
