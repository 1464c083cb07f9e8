feedline status localhost:5050 --json | jq -r '.jobs[] | [.name, .verdict.kind] | @tsv'
