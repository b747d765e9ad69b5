package mad

import "fmt"

// WhyInactive returns nil for a port that can reach an SM. Otherwise the error matches [ErrPortDown]. Its text gives
// the likely cause, a semicolon, and what to do.
func (a PortAttr) WhyInactive() error {
	why := "it has no link; check the cable and the switch"
	switch {
	case a.State == PortActive && a.SMLID != 0:
		return nil
	case a.State != PortDown:
		why = "no subnet manager has set it up; check that one is running"
	case a.DownState == "LinkUp":
		why = "its link is up, but it is held down, as a virtual function is until it is enabled; " +
			"on its host, give it GUIDs and run `ip link set DEV vf N state auto`, and turn on virtualization in the subnet manager"
	case a.DownState == "Disabled", a.DownState == "Sleep":
		why = "it is disabled; enable it with ibportstate"
	case a.DownState == "PortConfigurationTraining", a.DownState == "LinkErrorRecovery":
		why = "its link is being trained; if that lasts, check the cable and that both ends allow the same speed"
	}
	return fmt.Errorf("%w: %s", ErrPortDown, why)
}
