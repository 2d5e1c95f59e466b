/* Hands out the descriptors of offers. It is a thread of C, so that it needs no interpreter's lock
 * and outlasts Python's exit. It keeps no connections, and so waits for no receiver. */
#include "offers.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int server = -1;

/* There is no room for descriptors, so the kernel closes any that are sent. */
static bool receive(gx_ticket *ticket, struct sockaddr_un *from, socklen_t *from_bytes)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred))];
    struct iovec body = {ticket, sizeof *ticket};
    struct msghdr message = {from, sizeof *from, &body, 1, control, sizeof control, 0};
    ssize_t bytes = recvmsg(server, &message, 0);
    if (bytes < 0 && (errno == EBADF || errno == ENOTSOCK))
        pthread_exit(NULL);
    const struct cmsghdr *header = bytes == sizeof *ticket ? CMSG_FIRSTHDR(&message) : NULL;
    if (!header || header->cmsg_type != SCM_CREDENTIALS || message.msg_flags & MSG_TRUNC)
        return false;
    struct ucred sender;
    memcpy(&sender, CMSG_DATA(header), sizeof sender);
    *from_bytes = message.msg_namelen;
    return sender.uid == getuid();
}

/* One byte, which for a refusal comes alone. */
static void reply(struct sockaddr_un *to, socklen_t to_bytes, int descriptor)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    struct iovec body = {&(char){0}, 1};
    struct msghdr message = {to, to_bytes, &body, 1, NULL, 0, 0};
    if (descriptor >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        header->cmsg_len = CMSG_LEN(sizeof descriptor);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    }
    (void)sendmsg(server, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

__attribute__((noreturn)) static void *serve(void *unused)
{
    (void)unused;
    (void)pthread_setname_np(pthread_self(), "gpuctx-sharing");
    for (;;) {
        gx_ticket ticket;
        struct sockaddr_un receiver;
        socklen_t receiver_bytes = 0;
        if (!receive(&ticket, &receiver, &receiver_bytes))
            continue;
        int descriptor = gx_offer_redeem(&ticket);
        reply(&receiver, receiver_bytes, descriptor);
        if (descriptor >= 0)
            (void)close(descriptor);
    }
}

/* In a child it would take requests that nobody answers, once the parent has gone. */
static void close_server(void)
{
    (void)close(server);
    server = -1;
}

int gx_offers_serve(int bound_socket)
{
    server = bound_socket;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, serve, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return error;
    (void)pthread_detach(thread);
    return pthread_atfork(NULL, NULL, close_server);
}
