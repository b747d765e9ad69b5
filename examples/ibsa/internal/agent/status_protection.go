package agent

import (
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/ib"
)

// showsProtection is false of other kinds, and on a simulated port.
func showsProtection(e ib.Entry) bool { return e.Protected || e.Unprotected != "" }

// protection says whether the kernel counts a group, in the table's words and as JSON.
func protection(e ib.Entry) (cell string, fields output.Row) {
	switch {
	case !showsProtection(e):
		return "", nil
	case e.Protected:
		cell = "yes"
	default:
		cell = "no: " + e.Unprotected
	}
	return cell, output.Row{{"protected", e.Protected}, {"unprotected", output.OrNil(e.Unprotected)}}
}
