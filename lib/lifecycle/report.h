/* Who holds what. */
#ifndef GX_LIFECYCLE_REPORT_H
#define GX_LIFECYCLE_REPORT_H

/* Option `report`. */
void gx_report_at_exit(void);

#endif
