// SPDX-License-Identifier: MIT OR GPL-2.0
/* The knobs under /sys/kernel/debug/vhca/NODE/. docs/internals/lab.md describes them. */
#include <linux/debugfs.h>
#include <linux/module.h>

#include "vhca.h"

static struct dentry *root;

static int link_get(void *data, u64 *value)
{
	*value = !((struct vhca_node *)data)->cable_pulled;
	return 0;
}

static int link_set(void *data, u64 value)
{
	struct vhca_node *node = data;

	guard(spinlock_irqsave)(&vhca_lock);
	node->cable_pulled = !value;
	vhca_link_update(node);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(link_fops, link_get, link_set, "%llu\n");

static int present_get(void *data, u64 *value)
{
	*value = !!READ_ONCE(((struct vhca_node *)data)->dev);
	return 0;
}

static int present_set(void *data, u64 value)
{
	return vhca_set_present(data, value);
}
DEFINE_DEBUGFS_ATTRIBUTE(present_fops, present_get, present_set, "%llu\n");

/*
 * vf_set makes a working port look like a virtual function's: it offers no QP0,
 * and every packet needs a GRH. The SM cannot reach it meanwhile.
 */
static int vf_set(void *data, u64 value)
{
	struct vhca_node *node = data;
	u32 flags = RDMA_CORE_PORT_IBA_IB;

	if (value)
		flags = (flags & ~RDMA_CORE_CAP_IB_SMI) | RDMA_CORE_CAP_IB_GRH_REQUIRED;
	guard(spinlock_irqsave)(&vhca_lock);
	if (!node->dev)
		return -ENODEV;
	node->dev->ib.port_data[1].immutable.core_cap_flags = flags;
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(vf_fops, NULL, vf_set, "%llu\n");

/*
 * removal_waits_set makes the next unplugging wait for every verbs context to be
 * closed, and announce nothing, as with hfi1. No context may be open when it is set.
 */
static int removal_waits_set(void *data, u64 value)
{
	struct vhca_node *node = data;

	guard(spinlock_irqsave)(&vhca_lock);
	if (!node->dev)
		return -ENODEV;
	node->dev->ib.ops.disassociate_ucontext = value ? NULL : vhca_device_ops.disassociate_ucontext;
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(removal_waits_fops, NULL, removal_waits_set, "%llu\n");

/* event_write raises a port event by name, without changing any state. */
static ssize_t event_write(struct file *file, const char __user *buf, size_t len, loff_t *pos)
{
	static const char *const names[] = {
		[IB_EVENT_PORT_ACTIVE] = "port_active",
		[IB_EVENT_PORT_ERR] = "port_err",
		[IB_EVENT_LID_CHANGE] = "lid_change",
		[IB_EVENT_PKEY_CHANGE] = "pkey_change",
		[IB_EVENT_SM_CHANGE] = "sm_change",
		[IB_EVENT_CLIENT_REREGISTER] = "client_reregister",
		[IB_EVENT_GID_CHANGE] = "gid_change",
	};
	struct vhca_node *node = file->private_data;
	char name[24] = "";
	int type;

	if (len >= sizeof(name))
		return -EINVAL;
	if (copy_from_user(name, buf, len))
		return -EFAULT;
	guard(spinlock_irqsave)(&vhca_lock);
	for (type = 0; type < ARRAY_SIZE(names); type++) {
		if (names[type] && sysfs_streq(names[type], name)) {
			vhca_event(&node->port, type);
			return len;
		}
	}
	return -EINVAL;
}

static const struct file_operations event_fops = {
	.owner = THIS_MODULE,
	.open = simple_open,
	.write = event_write,
};

static void add_node(struct vhca_node *node)
{
	struct dentry *dir;
	char name[12];

	snprintf(name, sizeof(name), "%u", node->index);
	dir = debugfs_create_dir(name, root);
	debugfs_create_file_unsafe("link", 0600, dir, node, &link_fops);
	debugfs_create_file_unsafe("present", 0600, dir, node, &present_fops);
	debugfs_create_file_unsafe("virtual_function", 0200, dir, node, &vf_fops);
	debugfs_create_file_unsafe("removal_waits", 0200, dir, node, &removal_waits_fops);
	debugfs_create_bool("manages_nvlink", 0600, dir, &node->manages_nvlink);
	debugfs_create_u32("refused_counters", 0600, dir, &node->refused_counters);
	debugfs_create_file("event", 0200, dir, node, &event_fops);

	dir = debugfs_create_dir("fault", dir);
	debugfs_create_x8("class", 0600, dir, &node->fault_class);
	debugfs_create_x8("method", 0600, dir, &node->fault_method);
	debugfs_create_x16("attr", 0600, dir, &node->fault_attr);
	debugfs_create_u32("drop_tx", 0600, dir, &node->drop_tx.percent);
	debugfs_create_u32("drop_tx_next", 0600, dir, &node->drop_tx.next);
	debugfs_create_u32("drop_rx", 0600, dir, &node->drop_rx.percent);
	debugfs_create_u32("drop_rx_next", 0600, dir, &node->drop_rx.next);
	debugfs_create_u32("fail_send", 0600, dir, &node->fail_send.percent);
	debugfs_create_u32("fail_send_next", 0600, dir, &node->fail_send.next);
	debugfs_create_u32("delay_rx_ms", 0600, dir, &node->delay_rx_ms);
	debugfs_create_bool("hardened_sa", 0600, dir, &node->hardened_sa);
	debugfs_create_bool("mlx4_proxy", 0600, dir, &node->mlx4_proxy);
}

void vhca_control_init(void)
{
	unsigned int i;

	root = debugfs_create_dir("vhca", NULL);
	for (i = 0; i < vhca_node_count; i++)
		add_node(&vhca_nodes[i]);
}

void vhca_control_exit(void)
{
	debugfs_remove(root);
}
