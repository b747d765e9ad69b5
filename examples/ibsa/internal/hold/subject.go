package hold

import (
	"fmt"
	"slices"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A subject is a registration, named alike by the commands that hold it and those that list it.
type subject struct {
	Kind string
	// ID tells it from the port's others of its kind, and more is what else a person wants to see.
	ID, more string
	fields   output.Row
	// latest, if set, follows the changes that other holders make.
	latest func() subject
}

func (s subject) String() string { return s.Kind + " " + s.Label() }

func (s subject) Label() string { return fmt.Sprintf("%s (%s)", s.ID, output.Text(s.more)) }

func (s subject) Row(port string, u ib.Update) output.Row {
	return slices.Concat(output.Row{{"port", port}}, s.fields, output.Row{{"status", u.Status}, {"error", mad.Cause(u.Err)}})
}

func groupSubject(mgid ib.GID, state ib.JoinState) subject {
	return subject{"group", mgid.String(), state.String(), output.Row{{"mgid", mgid}, {"join_state", state}}, nil}
}

// groupDetails are left out while the SA may not have the group.
func groupDetails(u ib.Update, g ib.GroupInfo) output.Row {
	if !u.Status.Active() {
		return nil
	}
	return output.Row{{"mlid", g.MLID}, {"qkey", output.Hex(uint64(g.QKey), 32)}, {"pkey", g.PKey}, {"sl", g.SL}, {"mtu", g.MTU}, {"rate", g.Rate}}
}

// ServiceSubject names a service.
func ServiceSubject(s ib.Service) subject {
	id := output.Hex(s.ID, 64)
	return subject{"service", fmt.Sprintf("%v/%v", id, s.PKey), s.Name, output.Row{{"id", id}, {"pkey", s.PKey}, {"name", s.Name}}, nil}
}

func trapSubject(trap uint16) subject {
	return subject{"subscription", fmt.Sprint(trap), trapName(trap), output.Row{{"trap", trap}}, nil}
}

// SubjectOf names an entry of the agent.
func SubjectOf(e ib.Entry) (s subject, details output.Row) {
	switch {
	case e.Group != nil:
		return groupSubject(e.Group.MGID, e.JoinState), groupDetails(e.Update, *e.Group)
	case e.Service != nil:
		return ServiceSubject(*e.Service), nil
	}
	return trapSubject(e.Trap), nil
}
