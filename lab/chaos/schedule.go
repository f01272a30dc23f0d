package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	replicas = 2
	servers  = 3
	// These are shorter than the plane's defaults, so that a fault can outlast them and a dead host goes within the run.
	lostAfter   = 15 * time.Second
	removeAfter = 20 * time.Second
	// A short fault is held for less than maxHold. A long one is held for lostAfter, and up to as long again.
	maxHold = 5 * time.Second
	// Of this many faults of a kind, the first is long.
	longEvery = 3
	maxRest   = 2 * time.Second
	// After this many faults the run checks the records and replaces a host.
	faultsPerRound = 25
)

// Kind is a way to break something.
type Kind struct {
	action action
	part   part
}

func (k Kind) String() string { return string(k.action) + " " + string(k.part) }

type action string

const (
	kill    action = "kill"
	pause   action = "pause"
	cut     action = "cut"
	refuse  action = "refuse"
	silence action = "silence"
	edit    action = "edit"
	rollOut action = "roll out a version to"
)

type part string

const (
	replica   part = "replica"
	agent     part = "agent"
	istiod    part = "istiod"
	apiServer part = "API server"
	links     part = "links"
	groups    part = "groups"
)

// Kinds lists the faults of a run. A run of this many has one of each.
func (o Options) Kinds() []Kind {
	kinds := []Kind{
		{kill, replica}, {pause, replica}, {kill, agent}, {pause, agent}, {kill, istiod}, {pause, istiod},
		{kill, apiServer}, {pause, apiServer}, {cut, links}, {refuse, links}, {silence, links},
	}
	if o.Changes {
		kinds = append(kinds, Kind{edit, groups}, Kind{rollOut, groups})
	}
	return kinds
}

type fault struct {
	Kind
	// which picks the replica or the agent. The last agent is the client's.
	which int
	hold  time.Duration
}

// lasts is false of a cut and of a change, which are made at once.
func (k Kind) lasts() bool { return k.action != cut && k.part != groups }

// long reports whether the fault outlasts lostAfter.
func (f fault) long() bool { return f.hold > lostAfter && f.lasts() }

func (f fault) String() string {
	text := f.Kind.String()
	if f.part == replica || f.part == agent {
		text += fmt.Sprint(" ", f.which)
	}
	if f.lasts() {
		text += fmt.Sprint(" for ", f.hold)
	}
	return text
}

// step is faults that strike together, and the rest after them, which may be too short to recover in.
type step struct {
	faults []fault
	rest   time.Duration
}

// round is the steps between two checks. As it starts, a host that has been
// withdrawn goes for good: by a power cut, or else by stopping its agent.
type round struct {
	steps    []step
	powerCut bool
}

// schedule depends on nothing but its argument.
func schedule(options Options) []round {
	random := rand.New(rand.NewPCG(options.Seed, 0))
	upTo := func(limit time.Duration) time.Duration {
		return time.Duration(random.Int64N(int64(limit))).Truncate(time.Millisecond)
	}
	var (
		rounds []round
		deck   []Kind
	)
	for n := range options.Faults {
		if len(deck) == 0 {
			deck = options.Kinds()
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		next := fault{Kind: deck[0], hold: upTo(maxHold)}
		deck = deck[1:]
		if !options.ShortOnly && n/len(options.Kinds())%longEvery == 0 {
			next.hold = lostAfter + time.Second + upTo(lostAfter)
		}
		switch next.part {
		case replica:
			next.which = random.IntN(replicas)
		case agent:
			next.which = random.IntN(servers + 1)
		default:
		}
		if n%faultsPerRound == 0 {
			rounds = append(rounds, round{powerCut: random.IntN(2) == 0})
		}
		steps := &rounds[len(rounds)-1].steps
		sameTarget := func(f fault) bool { return f.part == next.part && f.which == next.which }
		if last := len(*steps) - 1; last < 0 || random.IntN(3) > 0 || slices.ContainsFunc((*steps)[last].faults, sameTarget) {
			*steps = append(*steps, step{rest: upTo(maxRest)})
		}
		last := &(*steps)[len(*steps)-1]
		last.faults = append(last.faults, next)
	}
	return rounds
}
