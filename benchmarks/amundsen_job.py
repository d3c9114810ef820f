"""Amundsen's PostgreSQL extractor, to its own CSV files. Runs in Amundsen's environment.

Usage: python amundsen_job.py SQLALCHEMY_URL OUTPUT_FOLDER
"""

import sys

from databuilder.extractor.postgres_metadata_extractor import PostgresMetadataExtractor
from databuilder.job.job import DefaultJob
from databuilder.loader.file_system_neo4j_csv_loader import FsNeo4jCSVLoader
from databuilder.task.task import DefaultTask
from pyhocon import ConfigFactory

url, output = sys.argv[1:]
settings = {
    "extractor.postgres_metadata.where_clause_suffix": "st.schemaname = 'public'",
    "extractor.postgres_metadata.use_catalog_as_cluster_name": True,
    "extractor.postgres_metadata.extractor.sqlalchemy.conn_string": url,
    "loader.filesystem_csv_neo4j.node_dir_path": f"{output}/nodes",
    "loader.filesystem_csv_neo4j.relationship_dir_path": f"{output}/relations",
    "loader.filesystem_csv_neo4j.force_create_directory": True,
    "loader.filesystem_csv_neo4j.delete_created_directories": False,
}
DefaultJob(ConfigFactory.from_dict(settings), DefaultTask(PostgresMetadataExtractor(), FsNeo4jCSVLoader())).launch()
