package runner

import "testing"

func TestOutputDropIn(t *testing.T) {
	const head = "[Service]\nStandardError=journal\n"
	for _, c := range []struct {
		launch  Launch
		want    string
		refused bool
	}{
		{launch: Launch{}},
		{launch: Launch{Stdout: "/dev/stdout", Stderr: "/dev/stderr"}},
		{launch: Launch{Stdout: "/var/log/100% a.log"}, want: head + "StandardOutput=append:/var/log/100%% a.log\n"},
		{launch: Launch{Stderr: "/var/log/e"}, want: head + "StandardError=append:/var/log/e\n"},
		{launch: Launch{Stdout: "/a\nUser=root"}, refused: true},
		{launch: Launch{Stdout: `/a\`}, refused: true},
		{launch: Launch{Stdout: "/tmp/anyones.log"}, refused: true},
	} {
		got, err := outputDropIn(c.launch)
		if got != c.want || (err != nil) != c.refused {
			t.Errorf("outputDropIn(%+v) = %q, %v; want %q, refused %t", c.launch, got, err, c.want, c.refused)
		}
	}
}
