//go:build verbs && linux && cgo

#include "queue.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { WANTED_INLINE = 64, CHAIN = 32 };

static int failure(struct queue *q, const char *call)
{
	q->failed = call;
	return errno ? errno : EIO;
}

static int open_device(struct queue *q, const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL), **d = list;
	int err = 0;

	if (!list)
		return failure(q, "ibv_get_device_list");
	while (*d && strcmp(ibv_get_device_name(*d), name))
		d++;
	errno = ENODEV;
	q->context = *d ? ibv_open_device(*d) : NULL;
	if (!q->context)
		err = failure(q, "ibv_open_device");
	ibv_free_device_list(list);
	return err;
}

static int register_memory(struct queue *q)
{
	void *memory;

	q->size = (size_t)SEND_DEPTH * MAX_PAYLOAD + (size_t)q->recv_depth * RECV_SLOT;
	memory = mmap(NULL, q->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return failure(q, "mmap");
	q->memory = memory;
	// Before Linux 5.9, a fork could leave the adapter writing to the child's copy of these pages.
	if (madvise(memory, q->size, MADV_DONTFORK))
		return failure(q, "madvise");
	q->mr = ibv_reg_mr(q->pd, memory, q->size, IBV_ACCESS_LOCAL_WRITE);
	return q->mr ? 0 : failure(q, "ibv_reg_mr");
}

static int create_qp(struct queue *q)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_UD,
		.sq_sig_all = 1,
		.cap = { .max_send_wr = SEND_DEPTH, .max_recv_wr = q->recv_depth, .max_send_sge = 1, .max_recv_sge = 1,
			 .max_inline_data = WANTED_INLINE },
	};

	q->channel = ibv_create_comp_channel(q->context);
	if (!q->channel || fcntl(q->channel->fd, F_SETFL, O_NONBLOCK))
		return failure(q, "ibv_create_comp_channel");
	init.send_cq = q->send_cq = ibv_create_cq(q->context, SEND_DEPTH, NULL, NULL, 0);
	if (!q->send_cq)
		return failure(q, "ibv_create_cq");
	init.recv_cq = q->recv_cq = ibv_create_cq(q->context, q->recv_depth, NULL, q->channel, 0);
	if (!q->recv_cq)
		return failure(q, "ibv_create_cq");
	q->qp = ibv_create_qp(q->pd, &init);
	if (!q->qp) { // no query tells how much an adapter can take inline
		init.cap.max_inline_data = 0;
		q->qp = ibv_create_qp(q->pd, &init);
	}
	q->max_inline = init.cap.max_inline_data;
	return q->qp ? 0 : failure(q, "ibv_create_qp");
}

int queue_open(struct queue *q, const char *device, uint8_t port, int recv_depth)
{
	struct ibv_device_attr limits;
	int err = open_device(q, device);

	if (err)
		return err;
	errno = ibv_query_device(q->context, &limits);
	if (errno)
		return failure(q, "ibv_query_device");
	q->port = port;
	q->recv_depth = recv_depth < limits.max_qp_wr ? recv_depth : limits.max_qp_wr;
	q->arrivals = calloc(q->recv_depth, sizeof(*q->arrivals));
	if (!q->arrivals)
		return failure(q, "calloc");
	q->pd = ibv_alloc_pd(q->context);
	if (!q->pd)
		return failure(q, "ibv_alloc_pd");
	err = register_memory(q);
	return err ? err : create_qp(q);
}

static void keep_first(int *first, int err)
{
	if (!*first)
		*first = err;
}

// Closing the context frees, in the kernel, whatever an earlier step could not.
int queue_close(struct queue *q)
{
	int err = 0;

	if (q->qp)
		keep_first(&err, ibv_destroy_qp(q->qp));
	if (q->recv_cq)
		keep_first(&err, ibv_destroy_cq(q->recv_cq));
	if (q->send_cq)
		keep_first(&err, ibv_destroy_cq(q->send_cq));
	if (q->channel) {
		q->channel->refcnt = 0; // a CQ of a removed device cannot be destroyed, and would keep the descriptor open
		keep_first(&err, ibv_destroy_comp_channel(q->channel));
	}
	if (q->mr)
		keep_first(&err, ibv_dereg_mr(q->mr));
	if (q->pd)
		keep_first(&err, ibv_dealloc_pd(q->pd));
	if (q->context && ibv_close_device(q->context))
		keep_first(&err, errno);
	if (q->memory)
		munmap(q->memory, q->size);
	free(q->arrivals);
	return err;
}

static int modify(struct queue *q, struct ibv_qp_attr attr, int mask)
{
	return ibv_modify_qp(q->qp, &attr, mask);
}

int queue_stop(struct queue *q)
{
	int err = modify(q, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
	struct ibv_wc stale;

	// Not every provider clears the completions of a queue pair that is reset.
	while (ibv_poll_cq(q->recv_cq, 1, &stale) > 0 || ibv_poll_cq(q->send_cq, 1, &stale) > 0)
		;
	q->completed = q->posted;
	return err;
}

int queue_start(struct queue *q, uint16_t pkey_index, uint32_t qkey)
{
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT, .pkey_index = pkey_index, .port_num = q->port, .qkey = qkey };
	int err = modify(q, init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

	for (int i = 0; i < q->recv_depth; i++)
		q->arrivals[i].wr_id = i;
	if (!err)
		err = queue_repost(q, q->recv_depth);
	if (!err)
		err = modify(q, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR }, IBV_QP_STATE);
	if (!err)
		err = modify(q, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE | IBV_QP_SQ_PSN);
	return err;
}

int queue_set_qkey(struct queue *q, uint32_t qkey)
{
	int err = queue_reap(q); // in SQE the adapter would refuse the change

	return err ? err : modify(q, (struct ibv_qp_attr){ .qkey = qkey }, IBV_QP_QKEY);
}

// A failed send leaves a UD queue pair in the state SQE, where it flushes all later sends. The drivers mlx4 and mlx5
// learn of that only from a query. Without one they ask the adapter to go from RTS to RTS, which it refuses.
static int resume_sending(struct queue *q)
{
	struct ibv_qp_init_attr unused;
	struct ibv_qp_attr now;
	int err = ibv_query_qp(q->qp, &now, IBV_QP_STATE, &unused);

	if (err || now.qp_state == IBV_QPS_RTS) // flushed sends can be reaped after the queue pair has resumed
		return err;
	return modify(q, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE);
}

int queue_reap(struct queue *q)
{
	uint64_t errors_before = q->send_errors;
	struct ibv_wc done[CHAIN];
	int n = CHAIN;

	while (n == CHAIN && q->completed != q->posted) {
		n = ibv_poll_cq(q->send_cq, CHAIN, done);
		if (n < 0)
			return EIO;
		for (int i = 0; i < n; i++)
			q->send_errors += done[i].status != IBV_WC_SUCCESS;
		q->completed += n;
	}
	return q->send_errors == errors_before ? 0 : resume_sending(q);
}

int queue_send(struct queue *q, int count, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct ibv_send_wr wr[CHAIN], *bad;
	struct ibv_sge sge[CHAIN];
	int err = queue_reap(q);

	while (!err && count > 0) {
		int n = count < CHAIN ? count : CHAIN;

		for (int i = 0; i < n; i++) {
			size_t slot = (q->posted + i) % SEND_DEPTH;
			uint32_t length = q->lengths[slot];

			sge[i] = (struct ibv_sge){ (uintptr_t)(q->memory + slot * MAX_PAYLOAD), length, q->mr->lkey };
			wr[i] = (struct ibv_send_wr){
				.next = i + 1 < n ? &wr[i + 1] : NULL,
				.sg_list = &sge[i],
				.num_sge = length > 0, // to some adapters a length of 0 means 2 GiB
				.opcode = IBV_WR_SEND,
				.send_flags = length && length <= q->max_inline ? IBV_SEND_INLINE : 0,
				.wr.ud = { ah, qpn, qkey },
			};
		}
		bad = NULL;
		err = ibv_post_send(q->qp, wr, &bad);
		if (!err)
			q->posted += n;
		else if (bad)
			q->posted += bad - wr;
		count -= n;
	}
	return err;
}

int queue_poll(struct queue *q)
{
	return ibv_poll_cq(q->recv_cq, q->recv_depth, q->arrivals);
}

int queue_repost(struct queue *q, int count)
{
	uint8_t *slots = q->memory + (size_t)SEND_DEPTH * MAX_PAYLOAD;
	int err = 0;

	for (int first = 0; !err && first < count; first += CHAIN) {
		int n = count - first < CHAIN ? count - first : CHAIN;
		struct ibv_recv_wr wr[CHAIN], *bad;
		struct ibv_sge sge[CHAIN];

		for (int i = 0; i < n; i++) {
			uint64_t slot = q->arrivals[first + i].wr_id;

			sge[i] = (struct ibv_sge){ (uintptr_t)(slots + slot * RECV_SLOT), GRH_SIZE + MAX_PAYLOAD, q->mr->lkey };
			wr[i] = (struct ibv_recv_wr){ .wr_id = slot, .next = i + 1 < n ? &wr[i + 1] : NULL, .sg_list = &sge[i], .num_sge = 1 };
		}
		err = ibv_post_recv(q->qp, wr, &bad);
	}
	return err;
}

int queue_arm(struct queue *q)
{
	struct ibv_cq *cq;
	void *unused;

	while (!ibv_get_cq_event(q->channel, &cq, &unused))
		ibv_ack_cq_events(cq, 1);
	return errno == EAGAIN ? ibv_req_notify_cq(q->recv_cq, 0) : errno ? errno : EIO;
}
