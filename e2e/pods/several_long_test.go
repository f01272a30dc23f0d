//go:build long

package pods

import "testing"

// CI runs the rows for one of the three.
func TestLongEachOfSeveralWorkloadsHasParity(t *testing.T) {
	s := newSeveral(t, "each")
	s.compare(t, s.all()...)
}
