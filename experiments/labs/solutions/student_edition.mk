# Included by labs.mk, where there are solutions to leave out.
.PHONY: student-edition

student-edition:  ## pack the source without the labs' solutions as build/synclab-labs.tar.gz
	@$(PYTHON) experiments/labs/solutions/student_edition.py $(BUILD)/synclab-labs.tar.gz $(COMMIT)
