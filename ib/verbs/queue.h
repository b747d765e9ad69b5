//go:build verbs && linux && cgo

// One UD queue pair with its buffers. Work requests are built here, so that a whole batch costs Go one call.
// A function that returns int gives 0 or an errno, unless it says otherwise.
#include <infiniband/verbs.h>

enum {
	GRH_SIZE = 40,
	MAX_PAYLOAD = 4096,
	RECV_SLOT = 64 + MAX_PAYLOAD, // a GRH and a payload, in whole cache lines
	SEND_DEPTH = 128,
};

struct queue {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	uint8_t port;
	const char *failed; // the call that made queue_open fail

	uint8_t *memory; // the send slots, and then the receive slots
	size_t size;

	// Send number n uses slot n % SEND_DEPTH.
	uint32_t lengths[SEND_DEPTH];
	uint64_t posted, completed, send_errors;
	uint32_t max_inline;

	int recv_depth;
	struct ibv_wc *arrivals;
};

// queue_open fills a zeroed q. Call queue_close whatever it returns.
int queue_open(struct queue *q, const char *device, uint8_t port, int recv_depth);
int queue_close(struct queue *q);

// queue_stop takes the queue pair to RESET, and queue_start from there to RTS.
int queue_stop(struct queue *q);
int queue_start(struct queue *q, uint16_t pkey_index, uint32_t qkey);
int queue_set_qkey(struct queue *q, uint32_t qkey);

// queue_reap counts the sends that have finished. If one has failed, it makes the queue pair send again.
int queue_reap(struct queue *q);
// queue_send reaps, and posts the next count slots. posted tells how far it got.
int queue_send(struct queue *q, int count, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey);

// queue_poll fills arrivals and returns how many, or a negative number. queue_repost gives their slots back.
int queue_poll(struct queue *q);
int queue_repost(struct queue *q, int count);
// queue_arm takes any event off the channel, and asks for one at the next arrival.
int queue_arm(struct queue *q);
