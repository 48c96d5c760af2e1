package onhosts

import (
	"fmt"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/program"
	"github.com/perch-delivery/perch/rollout/internal/change"
)

func (d *Driver) candidateOn(hosts int32) *config.ProgramCandidate {
	verdict := d.Run.Status.Verdict
	return &config.ProgramCandidate{
		ProgramVersion: versionOf(d.Run.Spec.Candidate), Hosts: hosts, Of: program.Replicas(d.status), Promoted: verdict != nil && verdict.Outcome == config.PhasePromoted,
	}
}

// ScaleCandidate implements machine.Candidate.
func (d *Driver) ScaleCandidate(hosts int32) change.Set {
	return d.editStatus(fmt.Sprintf("the candidate needs %d hosts", hosts), func(s *config.ProgramStatus) { s.Candidate = d.candidateOn(hosts) })
}

// StopCandidate implements machine.Candidate.
func (d *Driver) StopCandidate(keepLogs bool) (set change.Set) {
	if c := d.status.Candidate; c == nil || c.Hosts == 0 {
		return set
	}
	if keepLogs {
		set.Writes = append(set.Writes, change.Write{Verb: change.KeepLogs, Object: d.Run, Why: "its processes are about to go"})
	}
	set.Add(d.editStatus("the candidate is withdrawn", func(s *config.ProgramStatus) { s.Candidate.Hosts = 0 }))
	return set
}

// RemoveCandidate implements machine.Candidate. It waits until every process has been told to retire, also on a host that is
// out of contact: without a candidate they would count as old ones, which stay where stable is not ready.
func (d *Driver) RemoveCandidate() change.Set {
	for _, i := range d.status.Instances {
		if c := d.status.Candidate; c != nil && i.Hash == c.Hash && !i.Retiring {
			return change.Set{Pending: true}
		}
	}
	return d.editStatus("the candidate is withdrawn", func(s *config.ProgramStatus) { s.Candidate = nil })
}

// HandOver makes the candidate stable. Its processes stay, and the other hosts follow in turn.
func (d *Driver) HandOver(bool) change.Set {
	if d.stableHash() == d.Run.Spec.Candidate.Hash && d.status.Candidate == nil {
		return change.Set{}
	}
	return d.editStatus("the candidate is promoted", func(s *config.ProgramStatus) { s.Stable, s.Candidate = new(versionOf(d.Run.Spec.Candidate)), nil })
}

// StopPrevious implements machine.Promotion.
func (d *Driver) StopPrevious() change.Set {
	if !d.othersActive(d.Run.Spec.Candidate.Hash) {
		return change.Set{}
	}
	set := d.editStatus("the previous version has no traffic left", func(s *config.ProgramStatus) { s.Exclusive = true })
	set.Pending = true
	return set
}

// Reclaim implements machine.Promotion.
func (d *Driver) Reclaim() change.Set {
	hash := d.Run.Spec.Candidate.Hash
	if d.stableHash() != hash {
		return change.Set{}
	}
	return d.editStatus("go back to the previous version", func(s *config.ProgramStatus) {
		s.Stable, s.Candidate, s.Exclusive = new(versionOf(d.Run.Spec.Stable)), d.candidateOn(int32(len(d.instances(hash).Live))), false
	})
}

// Leave lets the candidate's processes stay as old ones, each until stable is ready on its host.
func (d *Driver) Leave() change.Set {
	return d.editStatus("stable cannot start", func(s *config.ProgramStatus) { s.Candidate = nil })
}
