package main

import (
	"errors"
	"regexp"
	"strconv"
	"time"

	"github.com/spf13/cobra"
)

const day = 24 * time.Hour

// durationFlag adds a flag that takes days too, as in 30d or 1d12h.
func durationFlag(cmd *cobra.Command, value *time.Duration, name string, byDefault time.Duration, usage string) {
	*value = byDefault
	cmd.Flags().Var((*durationWithDays)(value), name, usage)
}

type durationWithDays time.Duration

// leadingDays takes up to 99999 days, which with room to spare is less than a Duration holds.
var leadingDays = regexp.MustCompile(`^(\d{1,5})d(\d.*)?$`)

func (d *durationWithDays) Set(text string) error {
	var days time.Duration
	if found := leadingDays.FindStringSubmatch(text); found != nil {
		count, _ := strconv.Atoi(found[1])
		days, text = time.Duration(count)*day, "0s"+found[2]
	}
	rest, err := time.ParseDuration(text)
	if err != nil || days > 0 && days+rest < 0 {
		return errors.New("write a time with its unit, such as 90s, 15m, 12h or 30d")
	}
	*d = durationWithDays(days + rest)
	return nil
}

func (d *durationWithDays) String() string { return time.Duration(*d).String() }
func (d *durationWithDays) Type() string   { return "duration" }
