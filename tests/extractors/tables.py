"""Short forms for reading the records of the SQL extractors."""


def short(urn):
    return urn.partition(":table:")[2]


def tables(outcome):
    """Each table's properties, by the id of its URN."""
    return {short(record.entity.urn): record.entity.properties for record in outcome.records}


def columns(table):
    return {column["name"]: column for column in table["columns"]}


def edges(outcome, kind):
    """Each edge's properties, by the ids of its two ends."""
    found = [edge for record in outcome.records for edge in record.edges if edge.type == kind]
    return {(short(edge.source_urn), short(edge.target_urn)): edge.properties for edge in found}
