/*
 * One end of an rdma_cm connection between two GIDs. It names a QP but owns none, so it runs on the lab's adapters.
 *
 *	cmpeer QPN LOCAL-GID [REMOTE-GID]	listens without REMOTE-GID
 *
 * It prints each event. A line on standard input makes it disconnect, destroy the connection and exit.
 */
#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(call) do { if (call) { perror(#call); exit(1); } } while (0)

enum { SERVICE = 7471, PATIENCE_MS = 60000 };

static struct sockaddr *address(struct sockaddr_ib *a, const char *gid, int port)
{
	*a = (struct sockaddr_ib){ .sib_family = AF_IB, .sib_pkey = 0xffff, .sib_sid_mask = ~0ULL,
				   .sib_sid = htobe64(RDMA_IB_IP_PS_TCP | port) };
	MUST(inet_pton(AF_INET6, gid, &a->sib_addr) != 1);
	return (struct sockaddr *)a;
}

int main(int argc, char **argv)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct sockaddr_ib local, remote;
	struct rdma_cm_id *id;

	MUST(argc < 3 || !channel || rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	struct rdma_conn_param param = { .qp_num = strtoul(argv[1], NULL, 0) };
	struct pollfd inputs[] = { { .fd = 0, .events = POLLIN }, { .fd = channel->fd, .events = POLLIN } };

	setlinebuf(stdout);
	if (argc > 3) {
		MUST(rdma_resolve_addr(id, address(&local, argv[2], 0), address(&remote, argv[3], SERVICE), PATIENCE_MS));
	} else {
		MUST(rdma_bind_addr(id, address(&local, argv[2], SERVICE)) || rdma_listen(id, 1));
		puts("listening");
	}
	while (poll(inputs, 2, -1) < 0 || !inputs[0].revents) {
		struct rdma_cm_event *event;

		if (!inputs[1].revents)
			continue;
		MUST(rdma_get_cm_event(channel, &event));
		enum rdma_cm_event_type type = event->event;

		id = event->id;
		rdma_ack_cm_event(event);
		if (type == RDMA_CM_EVENT_ADDR_RESOLVED)
			MUST(rdma_resolve_route(id, PATIENCE_MS));
		if (type == RDMA_CM_EVENT_ROUTE_RESOLVED)
			MUST(rdma_connect(id, &param));
		if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
			MUST(rdma_accept(id, &param));
		if (type == RDMA_CM_EVENT_CONNECT_RESPONSE)
			MUST(rdma_establish(id));
		puts(rdma_event_str(type));
	}
	MUST(rdma_disconnect(id) || rdma_destroy_id(id));
	return 0;
}
