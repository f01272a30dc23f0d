package chaos

import (
	"reflect"
	"testing"
)

func TestSeedFixesTheSchedule(t *testing.T) {
	first := schedule(Options{Seed: 1, Faults: 200})
	if !reflect.DeepEqual(first, schedule(Options{Seed: 1, Faults: 200})) || reflect.DeepEqual(first, schedule(Options{Seed: 2, Faults: 200})) {
		t.Error("the schedule must follow from the seed, and differ with it")
	}
}

func TestEveryKindStrikesEquallyOftenAndNoTargetTwiceAtOnce(t *testing.T) {
	const each = 7
	for seed := range uint64(100) {
		counts := map[Kind]int{}
		for _, round := range schedule(Options{Seed: seed, Changes: true, Faults: each * len(kinds())}) {
			for _, step := range round.steps {
				targets := map[fault]bool{}
				for _, f := range step.faults {
					counts[f.Kind]++
					targets[fault{Kind: Kind{part: f.part}, which: f.which}] = true
				}
				if len(targets) != len(step.faults) {
					t.Errorf("seed %d strikes %v together", seed, step.faults)
				}
			}
		}
		for _, kind := range kinds() {
			if counts[kind] != each {
				t.Errorf("seed %d has %d of %s, want %d", seed, counts[kind], kind, each)
			}
		}
	}
}

func TestEveryKindThatLastsIsHeldBothShorterAndLongerThanLostAfter(t *testing.T) {
	for _, shortOnly := range []bool{false, true} {
		long, short := map[Kind]bool{}, map[Kind]bool{}
		for _, round := range schedule(Options{Seed: 1, Changes: true, Faults: 2 * len(kinds()), ShortOnly: shortOnly}) {
			for _, step := range round.steps {
				for _, f := range step.faults {
					long[f.Kind], short[f.Kind] = long[f.Kind] || f.long(), short[f.Kind] || !f.long()
				}
			}
		}
		for _, kind := range kinds() {
			if wantLong := !shortOnly && kind.lasts(); long[kind] != wantLong || !short[kind] {
				t.Errorf("with ShortOnly %t, %s is long: %t, and short: %t", shortOnly, kind, long[kind], short[kind])
			}
		}
	}
}

func kinds() []Kind { return Options{Changes: true}.Kinds() }
