package janitor

import (
	"slices"
	"testing"
	"time"
)

func TestSweep(t *testing.T) {
	timers := Timers{LostAfter: 30 * time.Second, RemoveAfter: 5 * time.Minute, Grace: 5 * time.Minute, BrakeLimit: time.Hour}
	now := time.Unix(1e9, 0)
	ago := func(d time.Duration) time.Time { return now.Add(-d) }
	silent := func(d time.Duration) member { return member{silentSince: ago(d)} }
	many := func(n int, m member) []member { return slices.Repeat([]member{m}, n) }
	const day = 24 * time.Hour
	for name, test := range map[string]struct {
		members       []member
		awake, braked time.Duration
		want          action
	}{
		"a short silence":                   {many(1, silent(20*time.Second)), day, day, keep},
		"a long one":                        {many(1, silent(26*time.Second)), day, day, withdraw},
		"the plane has only just come back": {many(1, silent(time.Hour)), 10 * time.Second, day, keep},
		"two are too few for the brake":     {many(2, silent(time.Minute)), day, day, withdraw},
		"three are enough":                  {many(3, silent(59*time.Minute)), day, 0, hold},
		"half is not most":                  {append(many(3, silent(time.Minute)), many(3, member{})...), day, day, withdraw},
		"the brake's hour is up":            {many(3, silent(time.Hour)), day, 0, withdraw},
		"the brake is released":             {many(3, member{silentSince: ago(time.Minute), released: true}), day, 0, withdraw},
		"the last to return has its time":   {append(many(1, silent(10*time.Minute)), many(2, member{})...), day, 5 * time.Second, keep},
		"lost, and due to go":               {many(1, member{silentSince: ago(5 * time.Minute), lostAt: ago(270 * time.Second)}), day, day, remove},
		"lost late, after the brake":        {many(1, member{silentSince: ago(time.Hour), lostAt: ago(time.Minute)}), day, day, keep},
		"within its grace":                  {many(1, member{unadmittedSince: ago(4 * time.Minute)}), day, day, keep},
		"past its grace":                    {many(1, member{unadmittedSince: ago(5 * time.Minute)}), day, day, dismiss},
		"lost, and past its grace":          {many(1, member{silentSince: ago(time.Second), lostAt: ago(time.Minute), unadmittedSince: ago(5 * time.Minute)}), day, day, dismiss},
		"a whole group out of policy":       {many(3, member{unadmittedSince: ago(30 * time.Minute)}), day, 0, hold},
	} {
		if got := timers.sweep(test.members, ago(test.awake), ago(test.braked), now)[0]; got != test.want {
			t.Errorf("%s: got action %d, want %d", name, got, test.want)
		}
	}
}
