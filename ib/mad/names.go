package mad

import "fmt"

var classNames = map[Class]string{
	ClassSMP: "SMP", ClassSA: "SA", ClassPerf: "Perf", classBaseboard: "Baseboard", classDevMgt: "DevMgt",
	ClassCM: "CM", classSNMP: "SNMP", classDevAdm: "DevAdm", classBootMgt: "BootMgt", classBIS: "BIS",
	classCongestion: "Congestion", ClassDirectedSMP: "DirectedSMP",
}

// String returns a name such as "SA", or else the number, as in "Vendor(0x30)".
func (c Class) String() string {
	if c.HasOUI() || c >= 0x09 && c <= 0x0f {
		return fmt.Sprintf("Vendor(%#02x)", uint8(c))
	}
	return nameOf(classNames, c, "Class(%#02x)")
}

// Format prints what String returns for %v, %s and %q, and the number for other verbs, such as %x.
func (c Class) Format(f fmt.State, verb rune) { format(f, verb, c.String(), uint64(c)) }

var methodNames = map[Method]string{
	MethodGet: "Get", MethodSet: "Set", MethodSend: "Send", MethodTrap: "Trap", MethodReport: "Report",
	MethodTrapRepress: "TrapRepress", MethodGetTable: "GetTable", methodGetTraceTable: "GetTraceTable", methodGetMulti: "GetMulti",
	MethodDelete: "Delete", MethodGetResp: "GetResp", MethodReportResp: "ReportResp",
	MethodGetTableResp: "GetTableResp", methodGetMulti | responseBit: "GetMultiResp", MethodDeleteResp: "DeleteResp",
}

// String returns a name such as "GetResp", or else the number. Methods from 0x10 on get the names that the SA gives them.
func (m Method) String() string { return nameOf(methodNames, m, "Method(%#02x)") }

// Format prints what String returns for %v, %s and %q, and the number for other verbs, such as %x.
func (m Method) Format(f fmt.State, verb rune) { format(f, verb, m.String(), uint64(m)) }

var portStateNames = map[PortState]string{PortDown: "Down", PortInit: "Init", PortArmed: "Armed", PortActive: "Active"}

// String returns a name such as "Active", or else the number.
func (s PortState) String() string { return nameOf(portStateNames, s, "PortState(%d)") }

var eventNames = map[Event]string{
	EventPortActive: "PortActive", EventPortError: "PortError", EventLIDChange: "LIDChange",
	EventPKeyChange: "PKeyChange", EventSMChange: "SMChange", EventClientReregister: "ClientReregister",
	EventGIDChange: "GIDChange",
}

// String returns a name such as "ClientReregister", or else the number.
func (e Event) String() string { return nameOf(eventNames, e, "Event(%d)") }

func nameOf[T ~uint8](names map[T]string, v T, otherwise string) string {
	if name, ok := names[v]; ok {
		return name
	}
	return fmt.Sprintf(otherwise, uint8(v))
}

// String names the destination, as in "LID 3 QP 23". The details of the route are left out.
func (a Addr) String() string {
	s := "LID " + a.LID.String()
	if !a.GID.IsZero() {
		s += " GID " + a.GID.String()
	}
	if a.QPN > 1 {
		s += fmt.Sprintf(" QP %d", a.QPN)
	}
	return s
}
