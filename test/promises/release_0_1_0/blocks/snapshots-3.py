name = path.encode()  # under 126 bytes, or the lengths below need varints
os.makedirs(f"{work_dir}/tf_data_dispatcher_journal")
with tf.io.TFRecordWriter(f"{work_dir}/tf_data_dispatcher_journal/journal_0") as journal:
    journal.write(bytes([0x7A, len(name) + 2, 0x0A, len(name)]) + name)
