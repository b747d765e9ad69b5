package mad

// Since returns how much each counter has grown since an earlier reading of the same port.
//
// A counter that either reading lacks is absent from the result. A counter that has stopped at its largest value stays
// Saturated, because its true growth is unknown. A counter that has gone down was reset meanwhile, so the result is its
// count since the reset.
func (c Counts) Since(earlier Counts) (counted Counts) {
	for counter, now := range c.All() {
		before, present := earlier.Get(counter).Value()
		switch {
		case !present:
		case now.Saturated() || now.value < before:
			counted.Set(counter, now.value, now.Bits())
		default:
			counted.Set(counter, now.value-before, now.Bits())
		}
	}
	return counted
}
