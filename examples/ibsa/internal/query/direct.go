package query

import (
	"context"
	"fmt"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

func directNode(ctx context.Context, smp *mad.SMPClient, lid mad.LID) (_ []sa.Record, err error) {
	node := &sa.NodeRecord{LID: lid}
	node.NodeInfo, err = smp.NodeInfo(ctx, lid)
	if err == nil {
		node.NodeDescription, err = smp.NodeDescription(ctx, lid)
	}
	return []sa.Record{node}, err
}

func directPorts(ctx context.Context, smp *mad.SMPClient, lid mad.LID) (records []sa.Record, _ error) {
	node, err := smp.NodeInfo(ctx, lid)
	if err != nil {
		return nil, err
	}
	for _, number := range tool.PortNumbers(&node, 0) {
		info, err := smp.PortInfo(ctx, lid, number)
		if err != nil {
			return nil, err
		}
		records = append(records, &sa.PortInfoRecord{EndportLID: lid, PortNum: number, PortInfo: info})
	}
	return records, nil
}

func directSwitch(ctx context.Context, smp *mad.SMPClient, lid mad.LID) ([]sa.Record, error) {
	node, err := smp.NodeInfo(ctx, lid)
	if err != nil {
		return nil, err
	}
	if node.NodeType != mad.NodeSwitch {
		return nil, fmt.Errorf("LID %v is a %v, not a switch", lid, node.NodeType)
	}
	info, err := smp.SwitchInfo(ctx, lid)
	return []sa.Record{&sa.SwitchInfoRecord{LID: lid, SwitchInfo: info}}, err
}

func directRoutes(ctx context.Context, smp *mad.SMPClient, lid mad.LID) (records []sa.Record, _ error) {
	switches, err := directSwitch(ctx, smp, lid)
	if err != nil {
		return nil, err
	}
	for block := range switches[0].(*sa.SwitchInfoRecord).SwitchInfo.LinearFDBTop.ForwardingBlock() + 1 {
		table, err := smp.LinearForwardingTable(ctx, lid, block)
		if err != nil {
			return nil, err
		}
		records = append(records, &sa.LinearForwardingTableRecord{LID: lid, BlockNum: block, Table: table})
	}
	return records, nil
}
