/*
 * Makes the kernel's rdma_cm, ib_cm and SA client talk, and prints each event. It needs no queue pair.
 *
 *	cmpeer listen GID
 *	cmpeer connect SGID DGID		the kernel asks the SA for the path
 *	cmpeer connect SGID DGID SLID DLID	the path is as given, right or wrong
 *
 * A connection that is made is ended at once. The listener runs until it is killed.
 */
#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <infiniband/sa.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MUST(call) do { if (call) { perror(#call); exit(1); } } while (0)

enum { SERVICE_PORT = 7000, RESOLVE_MS = 2000 };

static struct sockaddr_ib address(const char *gid, int port)
{
	struct sockaddr_ib a = { .sib_family = AF_IB, .sib_pkey = 0xffff, .sib_sid_mask = ~0ULL,
				 .sib_sid = htobe64(RDMA_IB_IP_PS_TCP | port) };

	MUST(inet_pton(AF_INET6, gid, &a.sib_addr) != 1);
	return a;
}

/* words is SGID, DGID, SLID and DLID. */
static void set_path(struct rdma_cm_id *id, char **words)
{
	struct ibv_path_data p = {
		.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
		.path = { .slid = htons(atoi(words[2])), .dlid = htons(atoi(words[3])), .pkey = 0xffff,
			  .reversible_numpath = 0x81, .mtu = 0x84, .rate = 0x87, .packetlifetime = 0x80 },
	};

	MUST(inet_pton(AF_INET6, words[0], &p.path.sgid) != 1 || inet_pton(AF_INET6, words[1], &p.path.dgid) != 1);
	MUST(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &p, sizeof(p)));
}

int main(int argc, char **argv)
{
	int listening = argc == 3 && !strcmp(argv[1], "listen");
	/* A peer refuses, as stale, a QPN that it has just had a connection with. */
	struct rdma_conn_param param = { .qp_num = getpid() << 8 };
	struct rdma_event_channel *channel;
	struct rdma_cm_event *event;
	struct sockaddr_ib src, dst;
	struct rdma_cm_id *id;

	if (!listening && argc != 4 && argc != 6) {
		fputs("usage: cmpeer listen GID | cmpeer connect SGID DGID [SLID DLID]\n", stderr);
		return 2;
	}
	setlinebuf(stdout);
	MUST(!(channel = rdma_create_event_channel()) || rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	src = address(argv[2], listening ? SERVICE_PORT : 0);
	if (listening) {
		MUST(rdma_bind_addr(id, (struct sockaddr *)&src) || rdma_listen(id, 8));
		puts("listening");
	} else {
		dst = address(argv[3], SERVICE_PORT);
		MUST(rdma_resolve_addr(id, (struct sockaddr *)&src, (struct sockaddr *)&dst, RESOLVE_MS));
	}

	while (!rdma_get_cm_event(channel, &event)) {
		enum rdma_cm_event_type type = event->event;

		printf("%s status %d\n", rdma_event_str(type), event->status);
		id = event->id;
		rdma_ack_cm_event(event);
		switch (type) {
		case RDMA_CM_EVENT_ADDR_RESOLVED:
			if (argc == 6)
				set_path(id, argv + 2);
			else
				MUST(rdma_resolve_route(id, RESOLVE_MS));
			break;
		case RDMA_CM_EVENT_ROUTE_RESOLVED:
			MUST(rdma_connect(id, &param));
			break;
		case RDMA_CM_EVENT_CONNECT_REQUEST:
			param.qp_num++;
			MUST(rdma_accept(id, &param));
			break;
		case RDMA_CM_EVENT_CONNECT_RESPONSE:
			MUST(rdma_establish(id) || rdma_disconnect(id));
			break;
		case RDMA_CM_EVENT_DISCONNECTED:
			if (!listening)
				return 0;
			rdma_disconnect(id); /* sends the DREP */
			break;
		default:
			if (!listening)
				return 1;
		}
	}
	return 1;
}
