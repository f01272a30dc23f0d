package chaos

import (
	"reflect"
	"testing"
)

func TestSeedFixesTheSchedule(t *testing.T) {
	first := schedule(1, 200)
	if !reflect.DeepEqual(first, schedule(1, 200)) || reflect.DeepEqual(first, schedule(2, 200)) {
		t.Error("the schedule must follow from the seed, and differ with it")
	}
}

func TestEveryKindStrikesEquallyOftenAndNoTargetTwiceAtOnce(t *testing.T) {
	const each = 7
	for seed := range uint64(100) {
		counts := map[Kind]int{}
		for _, round := range schedule(seed, each*len(Kinds())) {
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
		for _, kind := range Kinds() {
			if counts[kind] != each {
				t.Errorf("seed %d has %d of %s, want %d", seed, counts[kind], kind, each)
			}
		}
	}
}
