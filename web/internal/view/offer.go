package view

import (
	"fmt"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
)

// Offer is a command that makes sense now.
type Offer struct {
	Command cluster.Command
	// Step is the one to approve.
	Step            int32
	Label, Question string
	Effect          string
	Allowed         bool
}

// offers lists the commands that the admission webhook would accept now.
func (r Run) offers() []Offer {
	var offers []Offer
	status := r.Status
	if rejected := r.Policy.Status.Rejected; rejected != nil && rejected.Run == r.Name && !r.Spec.Retry {
		offers = append(offers, Offer{Command: cluster.Retry, Label: "Retry", Question: "Try " + r.Candidate + " again?", Effect: r.afterRetry()})
	}
	if r.Spec.Abort || status.CommittedAt != nil || status.Verdict != nil && status.Verdict.Outcome != config.PhasePromoted {
		return offers
	}
	for _, step := range r.Steps {
		if step.Number != status.Step || !step.NeedsApproval || step.Approval != nil || status.Verdict != nil {
			continue
		}
		offers = append(offers, Offer{Command: cluster.Approve, Step: step.Number, Label: fmt.Sprintf("Approve step %d", step.Number),
			Question: "Let " + r.Candidate + " go on?", Effect: r.beforeGoingOn() + r.afterApproval(step.Number) + " The run records your name."})
	}
	effect := "All traffic returns to " + r.Stable
	if r.Spec.Method != "" {
		effect = "Its pods stop, and " + r.Stable + " takes their place"
	}
	return append(offers, Offer{Command: cluster.Abort, Label: "Abort", Question: "Roll " + r.Candidate + " back?", Effect: effect + ". You can retry afterwards."})
}

func (r Run) afterRetry() string {
	if r.Since != nil {
		return "No run can start until this is mended: " + r.Since.Message + "."
	}
	return "A new run of the same template starts from the first step."
}

func (r Run) beforeGoingOn() string {
	if r.Spec.Paused {
		return "The run is paused, and stays so until someone resumes it. "
	}
	return ""
}

func (r Run) afterApproval(step int32) string {
	switch {
	case r.Spec.Method == config.MethodRecreate:
		return r.Stable + " stops, and nothing serves until the new pods are ready."
	case int(step) < len(r.Steps):
		return "Once this step has passed, it gets " + r.Steps[step].Traffic + "."
	}
	return "Once this step has passed, it is promoted and replaces " + r.Stable + "."
}
