/*
 * Makes pairs of RC and UC queue pairs in every state, connected to each other, and keeps them until a line arrives
 * on standard input.
 *
 *	qps DEVICE
 */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(call) do { if (call) { fprintf(stderr, "failed: %s\n", #call); exit(1); } } while (0)

static const enum ibv_qp_state states[] = { IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR };

static void advance(struct ibv_qp *qp, enum ibv_qp_state goal, unsigned remote, const struct ibv_ah_attr *path)
{
	int reliable = qp->qp_type == IBV_QPT_RC;
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				(reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN |
				(reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0),
		[IBV_QPS_ERR] = 0,
	};
	struct ibv_qp_attr attr = { .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = remote, .ah_attr = *path };

	for (int i = 1; states[i - 1] != goal; i++) {
		attr.qp_state = states[i];
		MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[states[i]]));
	}
}

int main(int argc, char **argv)
{
	struct ibv_device **device = ibv_get_device_list(NULL);

	MUST(argc != 2 || !device);
	while (*device && strcmp(ibv_get_device_name(*device), argv[1]))
		device++;
	MUST(!*device);
	struct ibv_context *context = ibv_open_device(*device);
	MUST(!context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	MUST(!pd || !cq);

	/* The second GID is that of the interface's IPv4 address. */
	struct ibv_ah_attr path = { .is_global = 1, .port_num = 1, .grh = { .sgid_index = 1, .hop_limit = 1 } };
	MUST(ibv_query_gid(context, 1, 1, &path.grh.dgid));

	for (int i = 0; i < 10; i++) {
		struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 },
						 .qp_type = i % 2 ? IBV_QPT_UC : IBV_QPT_RC };
		struct ibv_qp *a = ibv_create_qp(pd, &init), *b = ibv_create_qp(pd, &init);

		MUST(!a || !b);
		advance(a, states[i / 2], b->qp_num, &path);
		advance(b, states[i / 2], a->qp_num, &path);
	}
	puts("ready");
	fflush(stdout);
	getchar();
	return 0;
}
