package main

import (
	"testing"
	"time"
)

func TestDurationsTakeDays(t *testing.T) {
	const refused = -1
	for text, want := range map[string]time.Duration{
		"30d": 30 * day, "1d12h": 36 * time.Hour, "90s": 90 * time.Second, "0": 0,
		"3w": refused, "d": refused, "1.5d": refused, "1d2": refused, "999999d": refused, "99999d2000000h": refused,
	} {
		got := durationWithDays(refused)
		if err := got.Set(text); time.Duration(got) != want || (err != nil) != (want == refused) {
			t.Errorf("%q gave %s: %v", text, &got, err)
		}
	}
}
