package view

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/web/internal/cluster"
)

// Entry is one run in a list of runs.
type Entry struct {
	cluster.Record
	Standing
}

func entryOf(record cluster.Record) Entry {
	if record.Rehearsal {
		return Entry{record, Standing{State: rehearsalState(record.Phase)}}
	}
	return Entry{record, Standing{State: PhaseState(record.Phase)}}
}

// FindRecords returns the runs that a search finds, by their own names or by their policy's.
func FindRecords(listing cluster.Listing, search Search) []cluster.Record {
	names := map[types.NamespacedName][]string{}
	for i := range listing.Policies {
		policy := &listing.Policies[i]
		names[types.NamespacedName{Namespace: policy.Namespace, Name: policy.Name}] = namesOf(policy)
	}
	return slices.DeleteFunc(slices.Clone(listing.Records), func(r cluster.Record) bool {
		return !search.Finds(append([]string{r.Namespace, r.Name}, names[types.NamespacedName{Namespace: r.Namespace, Name: r.Policy}]...)...)
	})
}

// History describes records of a listing. group has the members that their runs may wait for.
func History(records []cluster.Record, listing, group cluster.Listing) []Entry {
	entries := make([]Entry, len(records))
	for i, record := range records {
		entries[i] = entryOf(record)
		if run := listing.Active(record.Namespace, record.Policy); run != nil && run.Name == record.Name {
			entries[i].Standing = runStanding(run, listing.Policy(record.Namespace, record.Policy), group)
		}
	}
	return entries
}
