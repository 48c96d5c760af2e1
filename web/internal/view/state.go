// Package view turns policies, runs, Deliveries and pipelines into what the pages show. It is pure: no client and no clock.
package view

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/perch-delivery/perch/config"
)

// Tone is the colour of a state, and a class in the style sheet.
type Tone string

// The tones.
const (
	Bad     Tone = "bad"
	Waiting Tone = "waiting"
	Busy    Tone = "busy"
	Quiet   Tone = "quiet"
	Good    Tone = "good"
)

// NeedsPerson reports whether the tone is that of something which does not go on by itself, or not for long.
func (t Tone) NeedsPerson() bool { return t == Bad || t == Waiting }

var conditionTones = map[string]Tone{config.ConditionReady: Good, config.ConditionReconciling: Busy, config.ConditionStalled: Bad}

// State is a short label with its colour.
type State struct {
	Label string
	Tone  Tone
}

// PhaseState names a phase.
func PhaseState(phase config.Phase) State {
	switch phase {
	case config.PhasePromoted:
		return State{"Promoted", Good}
	case config.PhaseRolledBack, config.PhaseRollingBack:
		return State{words(string(phase)), Bad}
	case config.PhaseSuperseded, config.PhaseSuperseding, config.PhaseRehearsed:
		return State{string(phase), Quiet}
	}
	return State{string(cmp.Or(phase, config.PhasePreparing)), Busy}
}

// CheckState names the state of a check.
func CheckState(state config.CheckState) State {
	tones := map[config.CheckState]Tone{config.CheckPassing: Good, config.CheckMounting: Waiting, config.CheckFailing: Bad}
	return State{words(string(state)), cmp.Or(tones[state], Quiet)}
}

// HookState names the state of a hook.
func HookState(state config.HookState) State {
	tones := map[config.HookState]Tone{config.HookPassed: Good, config.HookPending: Busy, config.HookFailed: Bad}
	return State{string(state), cmp.Or(tones[state], Quiet)}
}

var wordStart = regexp.MustCompile(`[a-z][A-Z]`)

// words turns RolledBack into "Rolled back".
func words(reason string) string {
	return wordStart.ReplaceAllStringFunc(reason, func(pair string) string { return pair[:1] + " " + strings.ToLower(pair[1:]) })
}
